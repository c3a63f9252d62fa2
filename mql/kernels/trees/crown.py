"""The top of a tree, grown a level at a time as RainForest does.

Passes over the rows add up the AVC groups of large nodes, and nothing else of the rows is needed. Small nodes are left
to be finished where their rows can be collected. Both ways choose the same splits.
"""

from collections.abc import Mapping
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import merged_extents
from mql.kernels.trees.model import Bins, Rules, Tree
from mql.kernels.trees.placed import STAGE, Placed, Rows
from mql.kernels.trees.splitting import Sides, split_root

_MOST_BYTES_A_PASS = 1 << 27


class Crown(NamedTuple):
    tree: Tree
    # The nodes that it has split, parents first.
    inner: list[int]
    # The depth and the rows of each small node.
    small: dict[int, tuple[int, int]]
    # Large nodes that cannot be split.
    leaves: list[int]


def grow_crown(job: Job, rows: Rows, bins: Bins, rules: Rules, tree: Tree, level: Mapping[int, int], few: int) -> Crown:
    """From some of the tree's leaves, given with their depths, down to nodes of at most so few rows."""
    crown, group_bytes = Crown(tree, [], {}, []), 8 * len(bins.tops) * rules.cell_width
    job.check_memory(group_bytes * job.threads, "use fewer classes, or fewer columns in OF")

    def stump_of(group: Array) -> Tree:
        stump = Tree.blank(3, bins.widest)
        split_root(group, bins, rules, Sides.of(bins, rules), stump)
        return stump.trimmed(3 if stump.nodes["left"][0] else 1)

    while level:
        extents, large = rows.fold(partial(Placed.extents, tree=tree), merged_extents), list[int]()
        for node, depth in level.items():
            count, low, high = extents[node].item()
            if count <= few:
                crown.small[node] = depth, count
            else:
                (large if low < high and depth < rules.depth else crown.leaves).append(node)
        stumps: dict[int, Tree] = {}
        for nodes in passes(job, large, np.full(len(large), group_bytes * (job.threads + 1))):
            tally = partial(Placed.groups, tree=tree, leaves=nodes, extents=extents[nodes], cell_width=rules.cell_width)
            stumps |= zip(nodes.tolist(), job.map(STAGE, stump_of, list(rows.fold(tally, add))), strict=True)
        tree, depths, level = tree.grafted(stumps), level, {}
        for node in large:
            left = int(tree.nodes["left"][node])
            (crown.inner if left else crown.leaves).append(node)
            level |= dict.fromkeys([left, left + 1] if left else [], depths[node] + 1)
    return crown._replace(tree=tree)


def passes(job: Job, nodes: list[int], sizes: Array) -> list[Array]:
    """The nodes in runs whose bytes one pass may hold."""
    runs = np.cumsum(sizes) // min(job.room, _MOST_BYTES_A_PASS)
    return np.split(np.array(nodes), np.flatnonzero(np.diff(runs)) + 1) if nodes else []
