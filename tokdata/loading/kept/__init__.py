"""Keeps the ids of a dataset's texts, so that each is tokenized once, and tokenizes ahead of the reader."""
