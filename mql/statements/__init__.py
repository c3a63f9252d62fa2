"""The statements that serve every family, and the registry of all."""
