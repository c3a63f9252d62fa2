"""The whole subtree of a node whose rows are at hand, grown depth first with one AVC set at a time."""

from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import popcount
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.trees.avc import NO_GAIN, Entries, SplitBuffers, count_rows, enter, improve, list_present
from mql.kernels.trees.model import Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.routing import goes_left

# A node that waits for its turn, and has rows[start:stop].
_WAITING = np.dtype([(name, np.int64) for name in ("node", "start", "stop", "depth")])
_LIST_IS_FULL = 0


class _Buffers(NamedTuple):
    rows: Array
    spare_rows: Array
    waiting: Array
    # One attribute's cells, and a bit for each. Both are zero between uses.
    cells: Array
    seen: Array


def grow_subtree(job: Job, batch: Batch, bins: Bins, rules: SplitRules, depth: int) -> DecisionTree:
    """`depth` is that of the subtree's root."""
    size = len(batch.targets)
    listed = size + bins.widest
    while True:
        buffers = _Buffers(
            np.arange(size, dtype=np.uint32),
            np.empty(size, np.uint32),
            np.empty(size + 1, _WAITING),
            np.zeros((bins.widest, rules.cell_width), np.int64),
            np.zeros(bins.widest // 64 + 1, np.int64),
        )
        buffers.waiting[0] = (0, 0, size, depth)
        tree = DecisionTree.blank(2 * size, listed)
        nodes = _grow(batch, bins, rules, buffers, Entries.of(size), SplitBuffers.of(bins, rules), tree, job.cancelled)
        if nodes != _LIST_IS_FULL:
            return tree.trimmed(nodes)
        listed *= 4


@kernel
def _grow(
    batch: Batch,
    bins: Bins,
    rules: SplitRules,
    buffers: _Buffers,
    entries: Entries,
    sides: SplitBuffers,
    tree: DecisionTree,
    cancelled: Array,
) -> int:
    waiting, nodes, listed = 1, 1, 0
    while waiting and not cancelled[0]:
        waiting -= 1
        turn = buffers.waiting[waiting]
        node, rows = tree.nodes[turn.node], buffers.rows[turn.start : turn.stop]
        if turn.depth >= rules.depth or len(rows) < 2 * rules.min_leaf:
            continue
        low, high = np.inf, -np.inf
        for row in rows:
            low, high = min(low, batch.targets[row]), max(high, batch.targets[row])
        if low == high:
            continue
        if listed + len(buffers.cells) > len(tree.listed):
            return _LIST_IS_FULL

        enter(batch.targets, rows, len(rows), low, high, rules.class_count == 0, entries)
        node.first = node.last = listed
        best = NO_GAIN
        for attribute in range(len(batch.codes)):
            codes, cells = batch.codes[attribute], buffers.cells[: bins.starts[attribute + 1] - bins.starts[attribute]]
            count_rows(codes, rows, entries, cells)
            is_sparse = len(rows) < len(cells)
            count = (
                _list_seen(codes, rows, buffers.seen, sides.present)
                if is_sparse
                else list_present(cells, sides.present)
            )
            best = improve(node, tree.listed, best, attribute, cells, sides.present[:count], bins, rules, sides)
            _clear(cells, sides.present[:count])
        if best == NO_GAIN:
            continue

        tops = bins.tops[bins.starts[node.attribute] :]
        middle = turn.start + _partition(node, tree.listed, tops, batch.codes[node.attribute], rows, buffers.spare_rows)
        right = buffers.waiting[waiting + 1]
        right.node, right.start, right.stop, right.depth = nodes + 1, middle, turn.stop, turn.depth + 1
        turn.node, turn.stop, turn.depth = nodes, middle, turn.depth + 1
        node.left = nodes
        waiting, nodes, listed = waiting + 2, nodes + 2, node.last
    return nodes


@inline
def _list_seen(codes: Array, rows: Array, seen: Array, present: Array) -> int:
    """As `list_present`, for a node with fewer rows than there are cells to look through."""
    lowest, highest, count = len(seen), 0, 0
    for row in rows:
        code: Any = np.int64(codes[row])
        seen[code >> 6] |= np.int64(code > 0) << (code & 63)
        lowest, highest = min(lowest, code >> 6), max(highest, code >> 6)
    for at in range(lowest, highest + 1):
        word, seen[at] = seen[at], 0
        while word:
            present[count] = at * 64 + popcount(~word & (word - 1))
            word &= word - 1
            count += 1
    return count


@inline
def _clear(cells: Array, present: Array) -> None:
    for slot in range(cells.shape[1]):
        cells[0, slot] = 0
        for code in present:
            cells[code, slot] = 0


@inline
def _partition(node: Any, listed: Array, tops: Array, codes: Array, rows: Array, spare: Array) -> int:
    """Put first the rows that go left, and count them. Writing each row to both sides saves a branch."""
    lefts = rights = 0
    for row in rows:
        is_left = goes_left(node, listed, tops[codes[row]])
        rows[lefts] = spare[rights] = row
        lefts, rights = lefts + is_left, rights + 1 - is_left
    for at in range(rights):
        rows[lefts + at] = spare[at]
    return lefts
