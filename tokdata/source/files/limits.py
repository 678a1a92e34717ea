"""The sizes that decide how files are read."""

CHUNK_BYTES = 2 << 20
"""About how much of a file is read at once.

A stream's saved state counts chunks. Changing this size, or where any format ends a chunk, makes old states wrong.
"""
MAPPED_FROM = 64 << 20
"""A source whose files take at least this many bytes on disk is memory-mapped."""
SEARCHED_BYTES = 1 << 30
"""How many bytes of files a stream or `tokdata encode` reads in search of a named column that the first rows lack."""
SEARCHED_ROWS = 100_000
"""How many rows of an iterable are searched for such a column. They are held in memory until the search ends."""
