"""Datasets: rows in blocks, in memory, on disk or on Spark, and the passes over them."""
