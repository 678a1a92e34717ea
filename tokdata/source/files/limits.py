"""The sizes that decide how files are read."""

CHUNK_BYTES = 2 << 20
MAPPED_FROM = 64 << 20
"""The size on disk from which files are memory-mapped."""
