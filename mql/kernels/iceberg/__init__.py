"""Iceberg cubes: the groups of many grouping sets that reach a threshold."""
