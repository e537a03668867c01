"""`import`: a policy that another stack trained, as a policy file."""
