"""Writes and reads the MCAP recording of a run."""
