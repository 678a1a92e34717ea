"""The names of a batch's tensors and extras. A plane is a tensor with one entry for each token."""

IDS = "input_ids"
OFFSETS = "offset_mapping"
PLANES = (IDS, "token_type_ids", "attention_mask", "special_tokens_mask", "position_ids", OFFSETS)
"""The planes that a tokenizer can give."""
MARKS = ("start_positions", "end_positions")
"""Tensors with one entry for each row: a position in it."""
SCORING_MASKS = ("completion_mask", "assistant_masks")
"""The columns in which TRL marks the stored tokens that are to be scored."""
IMPLIED_VALUES = {"attention_mask": 1, "token_type_ids": 0}
"""What each token holds in these planes, in a row that does not store them."""
IGNORED = -100
"""The label that PyTorch's losses skip."""
SOURCE_ROW, SOURCE_FILE, FILLER, PART = "source_row", "source_file", "filler", "part"
"""The extras that tokdata adds to a batch."""
