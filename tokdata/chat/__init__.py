"""From conversations, in any of their common forms, to text in which the assistant's turns are located."""
