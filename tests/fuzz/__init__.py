"""Fuzzing of MQL's own parsers. tests/test_fuzz.py says how to run it."""
