"""`play`: a policy file in a simulator, shown in the browser or recorded."""
