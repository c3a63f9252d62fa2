"""Decision and regression trees: grown from AVC groups, then pruned."""
