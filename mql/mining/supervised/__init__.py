"""What the families that predict a column share: examples, conditions, scores, and their stored models."""
