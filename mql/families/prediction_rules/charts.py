"""Prediction rules are drawn as a tree's leaves are."""

from mql.mining.supervised.charts import LEAVES

KINDS = (LEAVES,)
