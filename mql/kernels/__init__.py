"""The algorithms: arrays in, arrays out.

Most modules here import numba, which is slow to load, so callers import them on first use.
"""
