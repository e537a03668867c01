"""Robot files in, one `Robot` description out."""
