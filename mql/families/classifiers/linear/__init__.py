"""USING LINEAR: least squares and logistic regression."""
