"""The workbench: a page for pointing and clicking, and the JSON API under it."""
