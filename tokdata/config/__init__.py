"""Loading: from the `tokenizer` argument and the rules to settled values."""
