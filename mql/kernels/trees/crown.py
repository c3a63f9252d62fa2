"""The top of a tree, grown a level at a time as RainForest does.

Passes over the rows add up the AVC groups of large nodes, and nothing else of the rows is needed. Small nodes are left
to be finished where their rows can be collected. Both ways choose the same splits.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import EXTENT, merged_extents
from mql.kernels.trees.model import Bins, Rules, Tree
from mql.kernels.trees.placed import STAGE, Placed, Rows
from mql.kernels.trees.splitting import Sides, split_root

_MOST_BYTES_A_PASS = 1 << 27
# Targets are summed in steps of their bounds. A node whose bounds prove so much too wide is tallied again.
_LOOSEST = 16


class Bud(NamedTuple):
    """A node that may yet be split."""

    depth: int
    size: int
    # Bounds on its targets. They are its parent's extent, so that a level takes one pass and not two.
    low: float
    high: float

    @staticmethod
    def of_root(rows: Rows) -> "Bud":
        return Bud(0, *rows.fold(partial(Placed.extents, tree=Tree.blank()), merged_extents)[0].item())


class Crown(NamedTuple):
    tree: Tree
    # The nodes that it has split, parents first.
    inner: list[int]
    small: dict[int, Bud]
    # Large nodes that cannot be split.
    leaves: list[int]


def grow_crown(job: Job, rows: Rows, bins: Bins, rules: Rules, tree: Tree, buds: Mapping[int, Bud], few: int) -> Crown:
    """From some of the tree's leaves, down to nodes of at most so few rows."""
    crown, group_bytes = Crown(tree, [], {}, []), 8 * len(bins.tops) * rules.cell_width
    job.check_memory(group_bytes * job.threads, "use fewer classes, or fewer columns in OF")

    def stump_of(group: Array) -> tuple[Tree, int]:
        stump = Tree.blank(3, bins.widest)
        lefts = split_root(group, bins, rules, Sides.of(bins, rules), stump)
        return stump.trimmed(3 if stump.nodes["left"][0] else 1), lefts

    while buds:
        large, following, splits = list[int](), dict[int, Bud](), dict[int, tuple[Tree, int, Bud]]()
        for node, bud in buds.items():
            if bud.size <= few:
                crown.small[node] = bud
            else:
                (large if bud.depth < rules.depth else crown.leaves).append(node)
        for nodes in passes(job, large, np.full(len(large), group_bytes * (job.threads + 1))):
            groups, extents = avc_groups(rows, tree, {node: buds[node] for node in nodes.tolist()}, rules)
            for node, (stump, lefts) in zip(nodes.tolist(), job.map(STAGE, stump_of, list(groups)), strict=True):
                bud, exact = buds[node], Bud(buds[node].depth, *extents[node].item())
                if not rules.class_count and 0 < (exact.high - exact.low) * _LOOSEST < bud.high - bud.low:
                    following[node] = exact
                elif exact.low < exact.high and stump.nodes["left"][0]:
                    splits[node] = stump, lefts, exact
                else:
                    crown.leaves.append(node)
        tree, buds = tree.grafted({node: stump for node, (stump, *_) in splits.items()}), following
        for node, (_, lefts, (depth, size, *bounds)) in splits.items():
            left = int(tree.nodes["left"][node])
            following |= {left: Bud(depth + 1, lefts, *bounds), left + 1: Bud(depth + 1, size - lefts, *bounds)}
        crown.inner.extend(splits)
        rows.reach(tree)
    return crown._replace(tree=tree)


def avc_groups(rows: Rows, tree: Tree, buds: Mapping[int, Bud], rules: Rules) -> tuple[Array, Array]:
    """One pass: the group of each bud, and the extent of each of the tree's leaves."""
    leaves, bounds = np.array(list(buds)), np.array([bud[1:] for bud in buds.values()], EXTENT)
    return rows.fold(
        lambda placed: (placed.groups(tree, leaves, bounds, rules.cell_width), placed.extents(tree)),
        lambda one, other: (one[0] + other[0], merged_extents(one[1], other[1])),
    )


def passes(job: Job, nodes: list[int], sizes: Array) -> list[Array]:
    """The nodes in runs whose bytes one pass may hold."""
    runs = np.cumsum(sizes) // min(job.capacity, _MOST_BYTES_A_PASS)
    return np.split(np.array(nodes), np.flatnonzero(np.diff(runs)) + 1) if nodes else []
