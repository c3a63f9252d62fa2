"""MINE TREE, and the models that it makes."""
