"""The first stage: from the user's data to columns of text and labels."""
