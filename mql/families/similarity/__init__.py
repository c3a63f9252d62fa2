"""FIND SEQUENCES and FIND SUBSEQUENCES, and the stored series that they search."""
