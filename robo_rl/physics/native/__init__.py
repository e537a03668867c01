"""The native engine: `dynamics` runs once on the symbols of `compiler.trace`, and what that recorded is compiled."""
