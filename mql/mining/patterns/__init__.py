"""What the statements on itemsets, sequences and rules share."""
