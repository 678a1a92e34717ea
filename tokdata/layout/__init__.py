"""The last stage: from ragged ids to truncated, templated and padded tensors."""
