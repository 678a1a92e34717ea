"""Files of each format, read a chunk at a time."""
