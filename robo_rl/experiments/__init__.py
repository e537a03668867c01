"""`compare` and `tune`: what many runs say together."""
