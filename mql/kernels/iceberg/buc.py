"""BUC, the bottom-up computation of an iceberg cube (Beyer and Ramakrishnan, 1999).

Rows are split by one key, each part by the next, and so on. A part that misses the threshold is never split.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mql.kernels.iceberg.model import NONE, Cells, GroupingTree, Threshold
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job

# Not a multiple of the threads, so that cells come in the same order on any number of them.
_TASKS = 16
_FIRST_CAPACITY = 1 << 16


class _Task(NamedTuple):
    """The search below a top node, for the rows whose code is at least `low` and under `high`."""

    node: int
    low: int
    high: int


class _Buffers(NamedTuple):
    # By depth, the rows of the parts that are still to be split.
    rows: Array
    # Splits to come: a node, and the start and end of its rows.
    stack: Array
    # The code of each row that is being split, and the distinct codes among them.
    codes: Array
    seen: Array
    # By code. All zero between splits.
    counts: Array
    weights: Array
    # By code: its first row, and where its next row goes.
    first_rows: Array
    places: Array


def qualifying_codes(values: Array, threshold: Threshold) -> Array:
    """Number afresh the values that meet the threshold by themselves. By the a priori property, no other can."""
    met = threshold.is_met(values)
    return np.where(met, np.cumsum(met) - 1, NONE).astype(np.int32).take(values)


def search(
    job: Job, codes: Array, sets: Sequence[frozenset[int]], threshold: Threshold, with_members: bool
) -> list[Cells]:
    """The cells of every set but the empty one. `codes` has a line of `qualifying_codes` for each key.

    Raises MemoryError if the cells would take more than half of memory_limit.
    """
    tree, values = GroupingTree.of(sets), codes.max(axis=1) + 1
    found, held = list[int](), list[int]()

    def work(task: _Task) -> Cells:
        top = codes[tree.keys[task.node]]
        rows = np.flatnonzero((top >= task.low) & (top < task.high))
        buffers = _buffers(rows, values, tree.depths.max())
        most_cells, most_members = _FIRST_CAPACITY, len(rows) * min(len(sets), 16) * with_members
        while True:
            numbers, counts, first_rows = np.empty((3, most_cells), np.int64)
            cells = Cells(numbers, counts, first_rows, np.empty(most_members, np.int32))
            allowed = job.max_patterns - sum(found)
            size, members = _search(codes, tree, task.node, threshold, buffers, cells, allowed, job.cancelled)
            job.check_patterns(sum(found) + size, "groups", "raise the bound in HAVING")
            # The caller copies one task's members at a time, with their values.
            if sum(held) + (weight := 24 * size + 4 * members) + 32 * members > 2 * job.capacity:
                raise MemoryError
            if size <= most_cells and members <= most_members:
                found.append(size)
                held.append(weight)
                return Cells(numbers[:size], counts[:size], first_rows[:size], cells.members[:members])
            most_cells, most_members = size, members

    return job.map("searching the cube", work, _tasks(tree, codes))


def _tasks(tree: GroupingTree, codes: Array) -> list[_Task]:
    """A top node gets tasks in proportion to the nodes below it, and they share its rows about evenly."""
    tops = np.flatnonzero(tree.depths == 1)
    tasks = []
    for node, size in zip(tops, np.diff(tops, append=len(tree.keys)), strict=True):
        top = codes[tree.keys[node]]
        some = top[:: len(top) // 1000 + 1]
        some = np.sort(some[some != NONE])
        shares = -(-_TASKS * size // len(tree.keys))
        cuts = sorted({0, *some[:: len(some) // shares + 1][1:].tolist(), len(top)})
        tasks += [_Task(int(node), low, high) for low, high in pairwise(cuts)]
    return tasks


def _buffers(rows: Array, values: Array, depth: int) -> _Buffers:
    by_depth = np.empty((depth + 1, len(rows) + 1), np.int32)  # The rows of no part go to the last place.
    by_depth[0, :-1] = rows
    most = values.max() + 1  # The last place is for the rows that have no code, which saves a branch.
    return _Buffers(
        rows=by_depth,
        stack=np.empty((values.sum() + depth + 1, 3), np.int64),
        codes=np.empty(len(rows), np.int32),
        seen=np.empty(most, np.int32),
        counts=np.zeros(most, np.int32),
        weights=np.zeros(most),
        first_rows=np.empty(most, np.int32),
        places=np.empty(most, np.int32),
    )


@kernel
def _search(
    codes: Array,
    tree: GroupingTree,
    top: int,
    threshold: Threshold,
    buffers: _Buffers,
    cells: Cells,
    allowed: int,
    cancelled: Array,
) -> tuple[int, int]:
    """The numbers of cells and members. Those that do not fit are only counted."""
    size = members = 0
    height = _push(buffers.stack, 0, top, 0, buffers.rows.shape[1] - 1)
    while height and size <= allowed and not cancelled[0]:
        height -= 1
        node, start, end = buffers.stack[height, 0], buffers.stack[height, 1], buffers.stack[height, 2]
        if node != top and tree.next_siblings[node] != NONE:
            # It waits under this node's children, which are done with the deeper rows before it needs them.
            height = _push(buffers.stack, height, tree.next_siblings[node], start, end)
        rows, parts = buffers.rows[tree.depths[node] - 1, start:end], buffers.rows[tree.depths[node]]
        child, is_set = tree.first_children[node], tree.sets[node] != NONE
        kept = 0
        for code in buffers.seen[: _count_codes(codes[tree.keys[node]], rows, threshold.weights, buffers)]:
            count, is_light = buffers.counts[code], buffers.weights[code] < threshold.weight
            buffers.counts[code], buffers.weights[code], buffers.places[code] = 0, 0.0, len(parts) - 1
            if code == len(buffers.counts) - 1 or count < threshold.rows or is_light:
                continue
            buffers.places[code] = kept
            if child != NONE:
                height = _push(buffers.stack, height, child, kept, kept + count)
            kept += count
            if is_set and size < len(cells.sets):
                cells.sets[size], cells.counts[size] = tree.sets[node], count
                cells.first_rows[size] = buffers.first_rows[code]
            size += is_set
        lists_members = is_set and len(cells.members) > 0
        if kept and (child != NONE or lists_members):
            _distribute(rows, buffers.codes, buffers.places, parts)
        if lists_members:
            if members + kept <= len(cells.members):
                for at in range(kept):
                    cells.members[members + at] = parts[at]
            members += kept
    return size, members


@inline
def _push(stack: Array, height: int, node: int, start: int, end: int) -> int:
    stack[height, 0], stack[height, 1], stack[height, 2] = node, start, end
    return height + 1


@helper
def _count_codes(codes: Array, rows: Array, weights: Array, buffers: _Buffers) -> int:
    """Count and weigh the rows by their code, and return how many codes there are."""
    distinct = 0
    # A loop of its own lets the processor wait for many scattered reads at once.
    for at in range(len(rows)):
        buffers.codes[at] = min(np.uint32(codes[np.uint32(rows[at])]), np.uint32(len(buffers.counts) - 1))
    for at in range(len(rows)):
        code = np.uint32(buffers.codes[at])
        if buffers.counts[code] == 0:
            buffers.seen[distinct], buffers.first_rows[code] = code, rows[at]
            distinct += 1
        buffers.counts[code] += 1
        if len(weights):
            buffers.weights[code] += weights[rows[at]]
    return distinct


@helper
def _distribute(rows: Array, codes: Array, places: Array, parts: Array) -> None:
    for at in range(len(rows)):
        code = np.uint32(codes[at])
        place = np.uint32(places[code])
        parts[place], places[code] = rows[at], place + (place != len(parts) - 1)
