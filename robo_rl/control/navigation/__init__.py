"""Goals and routes, for a policy that avoids obstacles."""
