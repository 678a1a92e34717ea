"""Which items go in which batch, on which rank, and how a run resumes."""
