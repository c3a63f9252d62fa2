"""DuckDB, and files on their way in and out of it."""
