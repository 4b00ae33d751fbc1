"""What held-out models say about each row: whether its label is right, and whether it belongs to the target domain."""

DOUBTED = 0.6  # a label less likely than this to be right is doubted; a wrong row costs more than a lost one
