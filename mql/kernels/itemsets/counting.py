"""Count given itemsets in the baskets."""

from typing import NamedTuple

import numpy as np

from mql.kernels.intrinsics import LANES, intersect
from mql.kernels.itemsets.index import END, Index
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job

# Baskets are taken 64 * WORDS at a time, which bounds the bitsets however many items there are.
WORDS = 16 * LANES


class _Scratch(NamedTuple):
    slots: Array  # Where each rank's bitset is. The first is a spare for the ranks that a tree lacks.
    bits: Array  # The ranks' bitsets, and from the end backwards those of the path.
    width: int


def count_nodes(job: Job, index: Index, item_counts: Array, nodes: Array) -> Array:
    """How many baskets hold each node's path. `index` has lists, and `nodes` has no node of length 0."""
    counts = np.zeros(len(nodes), np.int32)
    tops = np.append(np.flatnonzero(nodes["length"] == 1), len(nodes))
    longest = int(nodes["length"].max(initial=0))

    def count(trees: tuple[int, int]) -> None:
        ranks, part = len(item_counts), slice(tops[trees[0]], tops[trees[1]])
        bitsets = min(ranks, part.stop - part.start) + 1 + longest
        scratch = _Scratch(np.zeros(ranks, np.int64), np.empty(bitsets * WORDS, np.uint64), WORDS)
        _count_trees(index, item_counts, nodes[part], scratch, counts[part], job.cancelled)

    job.map("counting itemsets", count, job.ranges(len(tops) - 1, 1, per_thread=8))
    return counts


@kernel
def _count_trees(
    index: Index, item_counts: Array, nodes: Array, scratch: _Scratch, counts: Array, cancelled: Array
) -> None:
    top, bits, width = 0, scratch.bits, scratch.width
    while top < len(nodes):
        end, used = top + 1, width
        while end < len(nodes) and nodes[end].length > 1:
            if scratch.slots[nodes[end].item] == 0:
                scratch.slots[nodes[end].item] = used
                used += width
            end += 1
        item = nodes[top].item
        counts[top] = item_counts[item]
        cover = index.lists[index.at[item] :][: item_counts[item]]
        while len(cover) and end > top + 1 and not cancelled[0]:
            _project(index.rows, cover[: 64 * width], scratch, used)
            for at in range(top + 1, end):
                own, path = scratch.slots[nodes[at].item], len(bits) - nodes[at].length * width
                parent = path + width if nodes[at].length > 2 else own
                counts[at] += intersect(bits, parent, own, bits, path, width)
            cover = cover[64 * width :]
        for at in range(top + 1, end):
            scratch.slots[nodes[at].item] = 0
        top = end


@inline
def _project(rows: Array, cover: Array, scratch: _Scratch, used: int) -> None:
    for word in range(used):
        scratch.bits[word] = 0
    for number in range(len(cover)):
        at = np.int64(cover[number])
        while rows[at] != END:
            scratch.bits[scratch.slots[rows[at]] + (number >> 6)] |= np.uint64(1) << np.uint64(number & 63)
            at += 1
