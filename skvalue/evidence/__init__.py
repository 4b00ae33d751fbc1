"""What held-out models say about each row: whether its label is right, and whether it belongs to the target domain."""
