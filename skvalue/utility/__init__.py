"""What a subset of rows is worth: refitted, solved in batches, or learned."""
