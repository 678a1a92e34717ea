"""What happens to text before the model sees it. Each step takes pieces and returns pieces."""
