"""Argument parsing and printing, nothing else. Commands import their work late, to keep `--help` quick."""
