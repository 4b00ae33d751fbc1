"""What a subset of rows is worth: refitted, or solved in batches."""
