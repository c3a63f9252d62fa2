"""From a statement's source to what is mined: baskets, features and partitions."""
