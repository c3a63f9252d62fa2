"""Sending rows down a tree."""

import threading
from functools import partial
from typing import Any

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.trees.model import Bins, DecisionTree

_BLOCK = 512
_NONE = np.uint64(0)
_is_compiled = threading.Event()


@inline
def goes_left(node: Any, listed: Array, value: float) -> bool:
    if node.first == node.last:
        return (value <= node.threshold) | (np.isnan(value) & node.missing_left)
    if np.isnan(value):
        return node.missing_left
    low, high = np.int64(node.first), np.int64(node.last)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if listed[middle] <= value else (low, middle)
    return listed[low] == value


def leaves_of(job: Job, tree: DecisionTree, values: Array, roots: Array | int = 0) -> Array:
    """For a few thousand rows, which are too little work to hand to a worker unless the kernel must be compiled."""
    leaves = np.full(values.shape[1], roots, np.int32)
    descend = partial(_descend_in_step, tree, None, values, leaves, np.empty(_BLOCK, np.uint32))
    if _is_compiled.is_set():
        descend()
    else:
        job.run("predicting", descend)
        _is_compiled.set()
    return leaves


def descend_coded(tree: DecisionTree, bins: Bins, codes: Array, places: Array) -> None:
    """Move each row from its place to its leaf."""
    _descend_in_step(tree, bins, codes, places, np.empty(_BLOCK, np.uint32))


@kernel
def _descend_in_step(tree: DecisionTree, bins: Bins | None, cells: Array, places: Array, moving: Array) -> None:
    """A block of rows goes down a level at a time, so that none waits for its own last read.

    cells[attribute, row] are codes among the bins, or without bins the values themselves. Unsigned places spare numba's
    tests for negative ones, which would take as long as the rest.
    """
    for start in range(0, len(places), len(moving)):
        count = _NONE
        for row in range(start, min(start + len(moving), len(places))):
            moving[count] = row
            count += np.uint64(tree.nodes[np.uint32(places[row])].left > 0)
        while count:
            rows, count = moving[:count], _NONE
            for row in rows:
                node = tree.nodes[np.uint32(places[row])]
                attribute = np.uint32(node.attribute)
                cell = cells[attribute, row]
                value = cell if bins is None else bins.tops[np.uint64(bins.starts[attribute] + cell)]
                places[row] = child = np.uint32(node.left + 1 - goes_left(node, tree.listed, value))
                moving[count] = row
                count += np.uint64(tree.nodes[child].left > 0)


@kernel
def group_rows(places: Array, group_of: Array, starts: Array, rows: Array) -> None:
    """A counting sort: group g gets rows[starts[g]:starts[g + 1]]. `starts` comes zeroed, and a group of -1 is none."""
    for place in places:
        if group_of[place] >= 0:
            starts[group_of[place]] += 1
    for group in range(1, len(starts)):
        starts[group] += starts[group - 1]
    for row in range(len(places) - 1, -1, -1):
        group = group_of[places[row]]
        if group >= 0:
            starts[group] -= 1
            rows[starts[group]] = row


def row_starts(forest: DecisionTree, sizes: Array, roots: Array) -> Array:
    """Where each node's rows begin, once they are ordered by tree and then by leaf from left to right."""
    starts = np.zeros_like(sizes)
    starts[roots] = sizes[roots].cumsum() - sizes[roots]
    _lay_out(forest.nodes, sizes, starts)
    return starts


@kernel
def _lay_out(nodes: Array, sizes: Array, starts: Array) -> None:
    for at in range(len(nodes)):
        left = nodes[at].left
        if left:
            starts[left], starts[left + 1] = starts[at], starts[at] + sizes[left]
