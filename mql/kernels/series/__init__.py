"""Similarity search over sequences of numbers."""
