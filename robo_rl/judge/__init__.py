"""`check`: runs a policy file in a simulator and gives a verdict."""
