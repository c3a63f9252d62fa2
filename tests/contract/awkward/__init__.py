"""Every statement, on awkward tables, under relations that need no oracle."""
