"""`walk`, with its ground and its trials."""
