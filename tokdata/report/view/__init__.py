"""How batches, rules and reports look in a notebook and in a terminal."""
