"""Visual policies: a vision encoder learns to read from images what the actor was trained on."""
