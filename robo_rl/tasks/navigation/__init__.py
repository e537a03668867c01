"""`navigate`, `swarm` and `dodge`, and what tasks among obstacles share."""
