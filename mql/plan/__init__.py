"""What the families of statements share."""
