"""MINE MODEL: naive Bayes, nearest neighbours and a neural network, learnt by scikit-learn and kept as arrays."""
