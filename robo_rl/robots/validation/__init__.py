"""Checks a robot's model, and repairs it or refuses it."""
