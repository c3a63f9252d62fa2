"""A first look at a table: MINE FEATURES and MINE OUTLIERS."""
