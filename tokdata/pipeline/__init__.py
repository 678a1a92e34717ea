"""From selected columns to a batch: the tools that a task uses, and the pipeline that runs it."""
