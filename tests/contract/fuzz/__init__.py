"""Fuzzing of MQL's own parsers. tests/contract/test_fuzz.py says how to run it."""
