"""Several policies on one robot: which there are, when each may take over, and what counts as a fall under it."""
