"""Count given itemsets in the baskets."""

from typing import NamedTuple

import numpy as np

from mql.kernels.itemsets.covers import intersect
from mql.kernels.itemsets.index import END, Index
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

# Baskets are taken 64 * WORDS at a time, which bounds the bitsets however many items there are.
WORDS = 64


class _Scratch(NamedTuple):
    slots: Array  # Each rank's row in `bits`. Row 0 is a spare for the ranks that a tree lacks.
    bits: Array
    path_bits: Array


def count_nodes(job: Job, index: Index, item_counts: Array, nodes: Array) -> Array:
    """How many baskets hold each node's path. `index` has lists, and `nodes` has no node of length 0."""
    counts = np.zeros(len(nodes), np.int32)
    tops = np.append(np.flatnonzero(nodes["length"] == 1), len(nodes))
    longest = int(nodes["length"].max(initial=0))

    def count(trees: tuple[int, int]) -> None:
        ranks, part = len(item_counts), slice(tops[trees[0]], tops[trees[1]])
        scratch = _Scratch(
            np.zeros(ranks, np.uint32),
            np.empty((min(ranks, part.stop - part.start) + 1, WORDS), np.uint64),
            np.empty((longest + 1, WORDS), np.uint64),
        )
        _count_trees(index, item_counts, nodes[part], scratch, counts[part], job.cancelled)

    job.map("counting itemsets", count, job.ranges(len(tops) - 1, 1, per_thread=8))
    return counts


@kernel
def _count_trees(
    index: Index, item_counts: Array, nodes: Array, scratch: _Scratch, counts: Array, cancelled: Array
) -> None:
    top, batch = 0, 64 * scratch.bits.shape[1]
    while top < len(nodes):
        end, slots = top + 1, 1
        while end < len(nodes) and nodes[end].length > 1:
            if scratch.slots[nodes[end].item] == 0:
                scratch.slots[nodes[end].item] = slots
                slots += 1
            end += 1
        item = nodes[top].item
        counts[top] = item_counts[item]
        cover = index.lists[index.at[item] :][: item_counts[item]]
        while len(cover) and slots > 1 and not cancelled[0]:
            width = _project(index.rows, cover[:batch], scratch, slots)
            for at in range(top + 1, end):
                own, length = scratch.bits[scratch.slots[nodes[at].item]], nodes[at].length
                parent = scratch.path_bits[length - 1] if length > 2 else own
                counts[at] += intersect(parent, own, scratch.path_bits[length][:width])
            cover = cover[batch:]
        for at in range(top + 1, end):
            scratch.slots[nodes[at].item] = 0
        top = end


@inline
def _project(rows: Array, cover: Array, scratch: _Scratch, slots: int) -> int:
    width = (len(cover) + 63) // 64
    for slot in range(slots):
        for word in range(width):
            scratch.bits[slot, word] = 0
    for number in range(len(cover)):
        at = int(cover[number])
        while rows[at] != END:
            scratch.bits[scratch.slots[rows[at]], number >> 6] |= np.uint64(1) << np.uint64(number & 63)
            at += 1
    return width
