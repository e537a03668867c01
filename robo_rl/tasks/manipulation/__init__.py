"""`reach`, `lift` and `push`, and what all tasks of an arm at a table share."""
