"""The native engine: `dynamics` runs once on the symbols of `trace`, and a back end compiles what it recorded."""
