"""Any regex that a config brings, as an automaton that a kernel can run."""
