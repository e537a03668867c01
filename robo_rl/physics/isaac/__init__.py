"""Isaac Lab as an engine."""
