"""What the search of a cube takes and gives."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array

NONE = -1


class Threshold(NamedTuple):
    """A group needs so many rows and so much weight. No weight is negative, so a part never beats its whole."""

    rows: int
    weight: float
    # One for each row, or none at all. A NaN meets any threshold, as it does in SQL.
    weights: Array

    def is_met(self, groups: Array, scale: Array | float = 1.0) -> Array:
        """For each group, given the group of each row. In a sample, a row stands for `scale` rows."""
        met = np.bincount(groups) * scale >= self.rows
        return met & ~(np.bincount(groups, self.weights) * scale < self.weight) if len(self.weights) else met


class GroupingTree(NamedTuple):
    """Grouping sets as a prefix tree in preorder. A node splits its parent's groups by one more key."""

    keys: Array
    depths: Array
    # Each of these may be NONE.
    sets: Array
    first_children: Array
    next_siblings: Array

    @staticmethod
    def of(sets: Sequence[frozenset[int]]) -> "GroupingTree":
        # With the commonest keys first, a ROLLUP is a single chain.
        uses = Counter(key for keys in sets for key in keys)
        numbers = {tuple(sorted(keys, key=lambda key: (-uses[key], key))): at for at, keys in enumerate(sets)}
        paths = sorted({path[:length] for path in numbers for length in range(1, len(path) + 1)})
        first_children, next_siblings = [], []
        earliest_child: dict[tuple[int, ...], int] = {}
        for node, path in reversed(list(enumerate(paths))):
            first_children.append(earliest_child.get(path, NONE))
            next_siblings.append(earliest_child.get(path[:-1], NONE))
            earliest_child[path[:-1]] = node
        fields = (
            [path[-1] for path in paths],
            [len(path) for path in paths],
            [numbers.get(path, NONE) for path in paths],
            first_children[::-1],
            next_siblings[::-1],
        )
        return GroupingTree(*(np.array(field, np.int64) for field in fields))


class Cells(NamedTuple):
    """Groups that meet the threshold, each with its grouping set, its number of rows and the first of them."""

    sets: Array
    counts: Array
    first_rows: Array
    # The rows of each cell in turn, in their own order, if they were asked for.
    members: Array
