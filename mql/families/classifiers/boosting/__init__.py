"""MINE MODEL USING BOOSTING: gradient-boosted trees (Friedman, 2001)."""
