"""Which items go in which batch or pack, and on which rank. Saved states depend on the results."""
