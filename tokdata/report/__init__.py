"""What a config does to a dataset, counted."""
