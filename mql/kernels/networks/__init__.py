"""Bayesian networks over variables and values that are small whole numbers."""
