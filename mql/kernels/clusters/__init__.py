"""Clustering. Points are the rows of a matrix of finite float64."""
