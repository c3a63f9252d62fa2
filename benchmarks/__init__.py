"""MQL beside the specialist libraries. See docs/performance.md."""
