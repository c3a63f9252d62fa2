"""Sequential patterns and rules, and the groups that support a sequence."""
