"""MINE CLUSTERS, and the models that it makes."""
