"""Itemsets and association rules: mining them, going back to the baskets, and using rules as a model."""
