"""The whole subtree of a node whose rows are at hand, grown depth first with one AVC set at a time."""

from concurrent.futures import CancelledError
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.intrinsics import popcount
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.shrinkage import FEW_CATEGORIES
from mql.kernels.trees.avc import (
    NO_GAIN,
    PACKED_BITS,
    Entries,
    ShrinkBuffers,
    SplitBuffers,
    add_powers,
    count_rows,
    enter,
    improve,
    improve_packed,
    improve_shrunken,
    list_present,
)
from mql.kernels.trees.model import Batch, Bins, DecisionTree, SplitRules
from mql.kernels.trees.routing import goes_left

# A node that waits for its turn, and has rows[start:stop].
_WAITING = np.dtype([(name, np.int64) for name in ("node", "start", "stop", "depth")])
_LIST_IS_FULL = 0
# With so many cells for each row, it is quicker to find a node's codes from its rows than from the cells.
_SPARSE = 4


class _Buffers(NamedTuple):
    rows: Array
    spare_rows: Array
    waiting: Array
    # One attribute's cells, the same packed, and a bit for each. All are zero between uses.
    cells: Array
    packed: Array
    seen: Array
    # The packed cells as a flat array, and what each of a node's rows adds to one.
    words: Array
    addends: Array
    # For each class: its rows in a node, and then its slot there.
    slots: Array
    leaves: Array
    shrink: ShrinkBuffers


def grow_subtree(
    job: Job, batch: Batch, bins: Bins, rules: SplitRules, depth: int, least_error: float = 0.0
) -> tuple[DecisionTree, Array]:
    """The subtree whose root has this depth, and each row's leaf.

    A node of classes is not split if its squared error is below `least_error`.
    """
    categories = (np.diff(bins.starts) - 1)[None] * bins.is_category
    return grow_forest(job, batch, np.array([0, len(batch.targets)]), categories, bins, rules, depth, least_error)


def grow_forest(
    job: Job,
    batch: Batch,
    bounds: Array,
    categories: Array,
    bins: Bins,
    rules: SplitRules,
    depth: int = 0,
    least_error: float = 0.0,
) -> tuple[DecisionTree, Array]:
    """As `grow_subtree`, for many. Tree t has the rows from bounds[t] to bounds[t + 1], and its root is node t.

    The other nodes follow the roots, tree by tree. categories[t, a] is how many attribute a has in tree t's table.
    """
    size, widest, roots = len(batch.targets), bins.widest, len(bounds) - 1
    listed, is_many = size + widest, np.ascontiguousarray(categories > FEW_CATEGORIES)
    while True:
        words = np.zeros(widest, np.int64)
        buffers = _Buffers(
            np.arange(size, dtype=np.uint32),
            np.empty(size, np.uint32),
            np.empty(size + 1, _WAITING),
            np.zeros((widest, rules.cell_width), np.int64),
            words.reshape(widest, 1),
            np.zeros(widest // 64 + 1, np.int64),
            words,
            np.empty(size, np.int64),
            np.empty(rules.class_count, np.int64),
            np.empty(size, np.int32),
            ShrinkBuffers.of(rules),
        )
        first = buffers.waiting[:roots][::-1]
        first["node"], first["start"], first["stop"], first["depth"] = np.arange(roots), bounds[:-1], bounds[1:], depth
        tree, sides = DecisionTree.blank(2 * size, listed), SplitBuffers.of(bins, rules)
        nodes = _grow(batch, is_many, bins, rules, least_error, buffers, Entries.of(size), sides, tree, job.cancelled)
        if job.cancelled[0]:
            raise CancelledError
        if nodes != _LIST_IS_FULL:
            return tree.trimmed(nodes), buffers.leaves
        listed *= 4


@kernel
def _grow(
    batch: Batch,
    is_many: Array,
    bins: Bins,
    rules: SplitRules,
    least_error: float,
    buffers: _Buffers,
    entries: Entries,
    sides: SplitBuffers,
    tree: DecisionTree,
    cancelled: Array,
) -> int:
    waiting, nodes, listed, root, needs_powers = len(is_many), len(is_many), 0, 0, False
    while waiting and not cancelled[0]:
        waiting -= 1
        turn = buffers.waiting[waiting]
        node, rows = tree.nodes[turn.node], buffers.rows[turn.start : turn.stop]
        if turn.node < len(is_many):
            root, needs_powers = turn.node, False
            for attribute in range(len(batch.codes)):
                needs_powers |= is_many[root, attribute]
        width, best = 0, NO_GAIN
        if turn.depth < rules.depth and len(rows) >= 2 * rules.min_leaf:
            if rules.class_count:
                width = _enter_classes(batch.targets, rows, least_error, buffers.slots, entries, sides.total)
            else:
                width = _enter_values(batch.targets, rows, entries, sides.total)
        if width:
            if listed + len(buffers.cells) > len(tree.listed):
                return _LIST_IS_FULL
            node.first = node.last = listed
            own, shrink = SplitBuffers(sides.present, sides.left[:width], sides.total[:width]), buffers.shrink
            if width == 2 and needs_powers:
                shrink.powers[0] = shrink.powers[1] = shrink.powers[2] = 0
                add_powers(entries.amounts[: len(rows)], len(rows), shrink.powers)
            for at in range(len(rows) if width == 3 else 0):
                buffers.addends[at] = np.int64(entries.slots[at]) << PACKED_BITS | 1
            # Not a helper of its own, since each level of helpers compiles `improve` once more.
            for attribute in range(len(batch.codes)):
                codes, size = batch.codes[attribute], bins.starts[attribute + 1] - bins.starts[attribute]
                packs = width == 3 and not (rules.by_entropy or bins.is_category[attribute])
                cells = buffers.packed[:size] if packs else buffers.cells[:size]
                if packs:
                    for at in range(len(rows)):
                        buffers.words[codes[rows[at]]] += buffers.addends[at]
                else:
                    count_rows(codes, rows, entries, cells)
                if _SPARSE * len(rows) < size:
                    present = sides.present[: _list_seen(codes, rows, buffers.seen, sides.present)]
                else:
                    present = sides.present[: list_present(cells, sides.present)]
                if packs:
                    total = (sides.total[1] + 2 * sides.total[2]) << PACKED_BITS | sides.total[0]
                    best = improve_packed(node, best, attribute, cells, present, total, bins, rules.min_leaf)
                elif is_many[root, attribute]:
                    best = improve_shrunken(node, tree.listed, best, attribute, cells, present, rules, own, shrink)
                else:
                    best = improve(node, tree.listed, best, attribute, cells, present, bins, rules, own)
                _clear(cells, present, 1 if packs else width)
        if best == NO_GAIN:
            for row in rows:
                buffers.leaves[row] = turn.node
            continue

        tops = bins.tops[bins.starts[node.attribute] :]
        middle = turn.start + _partition(node, tree.listed, tops, batch.codes[node.attribute], rows, buffers.spare_rows)
        right = buffers.waiting[waiting + 1]
        right.node, right.start, right.stop, right.depth = nodes + 1, middle, turn.stop, turn.depth + 1
        turn.node, turn.stop, turn.depth = nodes, middle, turn.depth + 1
        node.left = nodes
        waiting, nodes, listed = waiting + 2, nodes + 2, node.last
    return nodes


@helper
def _enter_classes(
    targets: Array, rows: Array, least_error: float, slots: Array, entries: Entries, total: Array
) -> int:
    """Gives the width of the node's cells, or 0 if it is to be a leaf. Only the classes that it has get a slot."""
    for label in range(len(slots)):
        slots[label] = 0
    for at in range(len(rows)):
        entries.slots[at], entries.amounts[at] = np.int64(targets[rows[at]]), 1
        slots[entries.slots[at]] += 1
    total[0] = len(rows)
    width, squares = 1, 0
    for label in range(len(slots)):
        if slots[label] > 0:
            total[width] = slots[label]
            squares += slots[label] * slots[label]
            slots[label] = width
            width += 1
    for at in range(len(rows)):
        entries.slots[at] = slots[entries.slots[at]]
    return width if width > 2 and len(rows) - squares / len(rows) >= least_error else 0


@helper
def _enter_values(targets: Array, rows: Array, entries: Entries, total: Array) -> int:
    """As `_enter_classes`, for a regression."""
    low, high, steps = np.inf, -np.inf, 0
    for row in rows:
        low, high = min(low, targets[row]), max(high, targets[row])
    if low == high:
        return 0
    enter(targets, rows, len(rows), low, high, len(total) == 2, entries)
    for at in range(len(rows)):
        steps += entries.amounts[at]
    total[0], total[1] = len(rows), steps
    return 2


@inline
def _list_seen(codes: Array, rows: Array, seen: Array, present: Array) -> int:
    """As `list_present`, for a node with far fewer rows than there are cells to look through."""
    lowest, highest, count = len(seen), 0, 0
    for row in rows:
        code: Any = np.int64(codes[row])
        seen[np.uint64(code >> 6)] |= np.int64(code > 0) << (code & 63)
        lowest, highest = min(lowest, code >> 6), max(highest, code >> 6)
    for at in range(lowest, highest + 1):
        word, seen[at] = seen[at], 0
        while word:
            present[np.uint64(count)] = at * 64 + popcount(~word & (word - 1))
            word &= word - 1
            count += 1
    return count


@inline
def _clear(cells: Array, present: Array, width: int) -> None:
    for slot in range(width):
        cells[0, slot] = 0
        for code in present:
            cells[np.uint64(code), slot] = 0


@inline
def _partition(node: Any, listed: Array, tops: Array, codes: Array, rows: Array, spare: Array) -> int:
    """Put first the rows that go left, and count them. Writing each row to both sides saves a branch."""
    lefts = rights = 0
    for row in rows:
        is_left = goes_left(node, listed, tops[codes[row]])
        rows[np.uint64(lefts)] = spare[np.uint64(rights)] = row
        lefts, rights = lefts + is_left, rights + 1 - is_left
    for at in range(rights):
        rows[np.uint64(lefts + at)] = spare[at]
    return lefts
