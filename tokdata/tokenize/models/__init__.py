"""From words to ids."""
