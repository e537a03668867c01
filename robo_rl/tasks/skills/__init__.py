"""Whole-body skills of legged robots: following a motion clip, and getting up."""
