"""What `predict` returns, one kind a file."""
