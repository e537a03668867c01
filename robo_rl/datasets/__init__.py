"""Recorded episodes: our own crash-safe format, and exchange with other libraries. No torch, no simulator."""
