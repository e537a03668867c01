"""`fly`, with its trials."""
