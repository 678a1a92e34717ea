"""The second stage: from text to ragged ids."""
