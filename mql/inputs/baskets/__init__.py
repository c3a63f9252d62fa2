"""From the rows of a source to baskets of coded items."""
