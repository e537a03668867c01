"""`identify`: a robot's parameters from its logs. `excite`: a routine that makes such logs."""
