"""Adding up forests of patterns: prefix trees in preorder, with rising items among siblings, and without their root."""

import numpy as np

from mql.kernels.itemsets.model import NODE
from mql.kernels.jit import kernel
from mql.kernels.job import Array


def joined(pieces: list[Array]) -> Array:
    """Forests whose first items rise from one to the next."""
    return np.concatenate([np.empty(0, np.int32), *(piece.view(np.int32) for piece in pieces)]).view(NODE)


def merged(first: Array, second: Array) -> Array:
    """The patterns of both, with their counts added."""
    nodes = np.empty(len(first) + len(second), NODE)
    return nodes[: _merge(first, second, nodes)]


@kernel
def _merge(first: Array, second: Array, nodes: Array) -> int:
    """The deeper of two next nodes comes first. Two of one depth are siblings."""
    left = right = size = 0
    while left < len(first) or right < len(second):
        order = (left == len(first)) - (right == len(second))
        if order == 0:
            order = second[right].length - first[left].length or first[left].item - second[right].item
        nodes[size] = first[left] if order <= 0 else second[right]
        if order == 0:
            nodes[size].count += second[right].count
        left, right, size = left + (order <= 0), right + (order >= 0), size + 1
    return size
