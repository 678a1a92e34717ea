"""Sources that are read from start to end."""
