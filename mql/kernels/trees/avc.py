"""AVC groups: all that a split needs to know of a node's rows (Gehrke, Ramakrishnan and Ganti, "RainForest").

A group has a *cell* for each bin of each attribute: its number of rows, then its number in each class, or the sum of
its targets. All are whole numbers, so groups add up exactly, whatever the order of rows, batches or threads.
"""

from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.trees.model import Batch, Bins

# A node's number of rows and the range of their targets.
EXTENT = np.dtype([("count", np.int64), ("low", np.float64), ("high", np.float64)])
# A node's targets are summed as steps above its lowest, so small that the sum just fits a word.
STEPS = 2.0**62


class Entries(NamedTuple):
    """Room for what each row adds to its cells, and where."""

    slots: Array
    amounts: Array

    @staticmethod
    def of(rows: int) -> "Entries":
        return Entries(np.empty(rows, np.uint16), np.empty(rows, np.int64))


def no_extents(nodes: int) -> Array:
    return np.full(nodes, np.array((0, np.inf, -np.inf), EXTENT))


def merged_extents(extents: Array, other: Array) -> Array:
    for field, merge in (("count", np.add), ("low", np.minimum), ("high", np.maximum)):
        extents[field] = merge(extents[field], other[field])
    return extents


@kernel
def survey(places: Array, targets: Array, extents: Array) -> None:
    for row in range(len(places)):
        extent = extents[places[row]]
        extent.count += 1
        extent.low, extent.high = min(extent.low, targets[row]), max(extent.high, targets[row])


@kernel
def tally_nodes(
    batch: Batch, bins: Bins, starts: Array, rows: Array, extents: Array, entries: Entries, groups: Array
) -> None:
    """Add the rows, which are grouped by node, to their nodes' AVC groups."""
    for at in range(len(groups)):
        extent, own = extents[at], rows[starts[at] : starts[at + 1]]
        enter(batch.targets, own, extent.count, extent.low, extent.high, groups.shape[2] == 2, entries)
        for attribute in range(len(batch.codes)):
            tally(batch.codes[attribute], own, entries, groups[at][bins.starts[attribute] :])


@helper
def enter(targets: Array, rows: Array, count: int, low: float, high: float, is_sum: bool, entries: Entries) -> None:
    most = STEPS / count if high > low else 0.0
    for at in range(len(rows)):
        target = targets[rows[at]]
        entries.slots[at] = 1 if is_sum else 1 + int(target)
        entries.amounts[at] = int((target - low) / (high - low) * most) if is_sum and most else 1


@helper
def tally(codes: Array, rows: Array, entries: Entries, cells: Array) -> None:
    for at in range(len(rows)):
        code = codes[rows[at]]
        cells[code, 0] += 1
        cells[code, entries.slots[at]] += entries.amounts[at]
