"""Growing a tree as RainForest does (Gehrke, Ramakrishnan and Ganti, 1998), with the binary splits of CART.

The top levels grow one at a time. A pass over the rows adds up the AVC groups of a level's large nodes, which is all
that their splits need. The rows of each small node are then collected, and its whole subtree is grown and pruned at
once. Both ways choose the same splits.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from operator import add
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.execution.dataset import MemoryDataset, Merge, by_place
from mql.families.trees.rows import (
    GROWTH,
    STAGE,
    CodedRows,
    RoutedBlock,
    by_key,
    row_bytes,
)
from mql.families.trees.subtrees import GrowthPlan, Subtree, check_size, size_of
from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import EXTENT, ShrinkBuffers, SplitBuffers, merged_extents, split_root
from mql.kernels.trees.model import Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.scatter import ScatterMatrix, ValueRanges

Summary = TypeVar("Summary")

_MOST_BYTES_A_PASS = 1 << 27
# Targets are summed in steps that follow from their bounds. If those prove so many times too wide, the steps were too
# coarse, and the node's AVC group is counted again.
_LOOSEST = 16
# The AVC groups of a level that may be kept for the next.
_MOST_BYTES_KEPT = 1 << 22


class OpenNode(NamedTuple):
    """A leaf that may yet be split."""

    depth: int
    size: int
    # Bounds on its targets. They are its parent's least and greatest, so that a level takes one pass and not two.
    low: float
    high: float

    @staticmethod
    def of_root(rows: CodedRows) -> "OpenNode":
        extents = rows.fold(partial(RoutedBlock.extents, tree=DecisionTree.blank()), merged_extents)
        return OpenNode(0, *extents[0].item())


OpenNodes = Mapping[int, OpenNode]


class TopLevels(NamedTuple):
    tree: DecisionTree
    # The nodes that have been split, parents first.
    inner: list[int]
    # Those whose subtrees are still to be grown.
    small: dict[int, OpenNode]
    # Large nodes that cannot be split.
    leaves: list[int]


def grow(job: Job, rows: CodedRows, plan: GrowthPlan) -> Subtree:
    """The whole tree, pruned as the plan says."""
    return _grow_from(job, rows, plan, DecisionTree.blank(), {0: OpenNode.of_root(rows)})[0]


def _grow_from(job: Job, rows: CodedRows, plan: GrowthPlan, tree: DecisionTree, roots: OpenNodes) -> dict[int, Subtree]:
    """The subtrees of some of the tree's leaves."""
    weight = GROWTH * row_bytes(plan.bins, rows.layout.numbers)
    if rows.dataset.can_coalesce(weight * sum(rows.dataset.sizes)):
        top = grow_top_levels(job, rows, plan.bins, plan.rules, tree, roots, plan.small)
        subtrees = rows.coalesce(partial(_grow_small_nodes, plan, top))
    else:
        capacity = int(rows.dataset.capacity / weight)
        # A node may take twice a block's capacity, as coalesced rows may. Where the target is noise, each split parts
        # only a few rows from the rest, so this saves many passes.
        top = grow_top_levels(job, rows, plan.bins, plan.rules, tree, roots, max(2 * capacity, plan.small))
        subtrees = _grow_repartitioned(rows, plan, top, capacity) if top.small else {}
    subtrees = _join_upward(rows, plan, top, subtrees)
    rows.release()
    return subtrees


def grow_top_levels(
    job: Job, rows: CodedRows, bins: Bins, rules: SplitRules, tree: DecisionTree, level: OpenNodes, few: int
) -> TopLevels:
    """From some of the tree's leaves, down to nodes of at most so few rows."""
    top, group_bytes = TopLevels(tree, [], {}, []), 8 * len(bins.tops) * rules.cell_width
    job.check_memory(group_bytes * job.threads, "use fewer classes, or fewer columns in OF")

    def stump_of(group: Array) -> tuple[DecisionTree, int]:
        stump = DecisionTree.blank(3, bins.widest)
        lefts = split_root(group, bins, rules, SplitBuffers.of(bins, rules), ShrinkBuffers.of(rules), stump)
        return stump.trimmed(3 if stump.nodes["left"][0] else 1), lefts

    # Counts of classes subtract exactly. So the larger of two children gets its parent's group less its sibling's.
    heirs: dict[int, tuple[Array, int]] = {}
    while level:
        large, following = list[int](), dict[int, OpenNode]()
        splits: dict[int, tuple[DecisionTree, int, OpenNode]] = {}
        kept: dict[int, Array] = {}
        for node, known in level.items():
            if known.size <= few:
                top.small[node] = known
            else:
                (large if known.depth < rules.depth else top.leaves).append(node)
        for nodes in _passes(job, large, np.full(len(large), group_bytes * (job.threads + 1))):
            asked = nodes.tolist()
            counted = {heirs[node][1] if node in heirs else node for node in asked}
            found, extents = avc_groups(rows, tree, {node: level[node] for node in counted}, rules)
            by_node = dict(zip(counted, found, strict=True))
            groups = [heirs[node][0] - by_node[heirs[node][1]] if node in heirs else by_node[node] for node in asked]
            for node, group, (stump, lefts) in zip(asked, groups, job.map(STAGE, stump_of, groups), strict=True):
                known = exact = level[node]
                if extents is None:
                    is_mixed = int(np.count_nonzero(group[: bins.starts[1], 1:].sum(axis=0))) > 1
                else:
                    exact = OpenNode(known.depth, *extents[node].item())
                    is_mixed = exact.low < exact.high
                if not rules.class_count and 0 < (exact.high - exact.low) * _LOOSEST < known.high - known.low:
                    following[node] = exact
                elif is_mixed and stump.nodes["left"][0]:
                    splits[node] = stump, lefts, exact
                    if rules.class_count and (len(kept) + 1) * group_bytes <= min(_MOST_BYTES_KEPT, job.capacity / 8):
                        kept[node] = group.copy()
                else:
                    top.leaves.append(node)
        tree, level = tree.grafted({node: stump for node, (stump, *_) in splits.items()}), following
        heirs = {}
        for node, (_, lefts, (depth, size, *bounds)) in splits.items():
            left = int(tree.nodes["left"][node])
            following[left] = OpenNode(depth + 1, lefts, *bounds)
            following[left + 1] = OpenNode(depth + 1, size - lefts, *bounds)
            if node in kept:
                smaller, larger = (left, left + 1) if 2 * lefts <= size else (left + 1, left)
                heirs[larger] = kept[node], smaller
        top.inner.extend(splits)
        rows.next_level(tree)
    return top._replace(tree=tree)


def avc_groups(rows: CodedRows, tree: DecisionTree, nodes: OpenNodes, rules: SplitRules) -> tuple[Array, Array | None]:
    """One pass: the AVC group of each of the nodes, and for a regression the extent of each of the tree's leaves."""
    leaves, bounds = np.array(list(nodes)), np.array([node[1:] for node in nodes.values()], EXTENT)
    if rules.class_count:
        return rows.fold(lambda block: block.groups(tree, leaves, bounds, rules.cell_width), add), None
    return rows.fold(
        lambda block: (block.groups(tree, leaves, bounds, rules.cell_width), block.extents(tree)),
        lambda one, other: (one[0] + other[0], merged_extents(one[1], other[1])),
    )


def _passes(job: Job, nodes: list[int], sizes: Array) -> list[Array]:
    """The nodes in runs whose bytes one pass may hold."""
    runs = np.cumsum(sizes) // min(job.capacity, _MOST_BYTES_A_PASS)
    return np.split(np.array(nodes), np.flatnonzero(np.diff(runs)) + 1) if nodes else []


def _grow_small_nodes(plan: GrowthPlan, top: TopLevels, block: RoutedBlock) -> dict[int, Subtree]:
    """Their subtrees, each on one thread, from a block that has all their rows."""
    job, sizes, subtrees = block.job, [], dict[int, Subtree]()

    def grow_one(node: int, batch: Batch) -> Subtree:
        subtree = plan.subtree(job, batch, top.small[node].depth)
        sizes.append(size_of(subtree))
        check_size(sum(sizes), plan.memory_limit)
        return subtree

    # The largest first, so that no thread is left with a long task at the end.
    small = sorted(top.small, key=lambda node: -top.small[node].size)
    for nodes in _passes(job, small, np.array([top.small[node].size for node in small]) * block.row_bytes):
        subtrees |= zip(nodes.tolist(), block.collected(top.tree, nodes, grow_one), strict=True)
    return subtrees


def _grow_repartitioned(rows: CodedRows, plan: GrowthPlan, top: TopLevels, capacity: int) -> dict[int, Subtree]:
    """The small nodes' subtrees. All the rows of a node are sent to one block, and its subtree is grown there."""
    tree, layout, small = top.tree, rows.layout, top.small
    homes, count, free = {}, 0, 0
    for number, node in small.items():
        if node.size > free:
            count, free = count + 1, capacity
        homes[number], free = count - 1, free - node.size
    block_of = np.full(len(tree.nodes), count)
    block_of[list(homes)] = list(homes.values())

    def deal(site: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_place(table, block_of[layout.read(site, table).places(tree)], count)

    def grow_in_block(site: Workspace, table: pa.Table) -> dict[int, Subtree]:
        own = CodedRows(MemoryDataset(site, [table]), layout)
        roots = np.flatnonzero(own.fold(partial(RoutedBlock.extents, tree=tree), merged_extents)["count"]).tolist()
        return _grow_from(site.job, own, plan, tree, {root: small[root] for root in roots})

    def merge(some: dict[int, Subtree], others: dict[int, Subtree]) -> dict[int, Subtree]:
        some |= others
        check_size(sum(map(size_of, some.values())), plan.memory_limit)
        return some

    regrouped = rows.dataset.shuffle("regrouping rows by node", deal, count)
    subtrees = regrouped.fold(STAGE, grow_in_block, merge)
    regrouped.release()
    return subtrees


def _join_upward(rows: CodedRows, plan: GrowthPlan, top: TopLevels, subtrees: dict[int, Subtree]) -> dict[int, Subtree]:
    """The subtrees of the nodes from which the top levels grew, given those of the small nodes."""
    tree, leaves = top.tree, np.array(top.leaves)

    def summed(work: Callable[[int, Batch], Summary], merge: Merge[Summary]) -> dict[int, Summary]:
        return rows.fold(partial(RoutedBlock.summed, tree=tree, leaves=leaves, work=work, merge=merge), by_key(merge))

    if len(leaves) and plan.rules.class_count:
        counts = summed(lambda _, batch: plan.counts(batch), add)
        subtrees |= {leaf: plan.leaf(counts[leaf]) for leaf in counts}
    elif len(leaves):
        ranges = summed(lambda _, batch: ValueRanges.of(batch), ValueRanges.merged)
        words = summed(lambda leaf, batch: ranges[leaf].words(batch), add)
        subtrees |= {leaf: plan.leaf(ScatterMatrix.of(ranges[leaf], words[leaf])) for leaf in words}
    for node in reversed(top.inner):
        left = int(tree.nodes["left"][node])
        subtrees[node] = plan.joined(tree, node, subtrees.pop(left), subtrees.pop(left + 1))
    return subtrees
