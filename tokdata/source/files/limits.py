"""The sizes that decide how files are read."""

CHUNK_BYTES = 2 << 20
"""A stream's saved state counts chunks, so a change of this, or of where a format ends one, is a change of format."""
MAPPED_FROM = 64 << 20
"""The size on disk from which files are memory-mapped."""
SEARCHED_BYTES = 1 << 30
"""How much of some files a stream or `tokdata encode` reads in search of a named column that the first rows lack."""
SEARCHED_ROWS = 100_000
"""The same for an iterable, whose rows are held in memory until the search ends."""
