"""A task's step, traced from its torch code and compiled like the dynamics."""
