"""MINE MODEL: boosting, linear models, naive Bayes, nearest neighbours and a neural network, all kept as arrays."""
