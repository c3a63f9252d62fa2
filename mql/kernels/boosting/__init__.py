"""Gradient-boosted trees over rows of byte codes."""
