"""The tasks that come with tokdata. Each says how rows become items, and what their labels are."""
