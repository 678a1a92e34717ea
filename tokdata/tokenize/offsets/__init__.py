"""Offsets for the ids of a fast path, found afterwards by laying the tokens along the text."""
