"""Conversations: their messages, the template that renders them, and the turns that are scored."""
