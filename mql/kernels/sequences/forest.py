"""A forest of sequences, with the links that rules, closedness and spelling need."""

import threading
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import StepLists

_FRAME = np.dtype([(name, np.int64) for name in ("node", "last", "next", "may_follow")])


class Trie(NamedTuple):
    steps: Array
    lengths: Array
    counts: Array
    parents: Array
    # The children of node n are children[starts[n]:starts[n + 1]], by rising step.
    starts: Array
    children: Array


class SequenceForest:
    def __init__(self, nodes: Array) -> None:
        self.steps, self.lengths, self.counts = (nodes[name].astype(np.int64) for name in ("item", "length", "count"))
        by_length = np.argsort(nodes["length"].astype(np.min_scalar_type(self.lengths.max())), kind="stable")
        self._levels = np.split(by_length, np.cumsum(np.bincount(self.lengths))[:-1])
        self.parents, self.elements = np.zeros((2, len(nodes)), np.int64)
        for above, level in pairwise(self._levels):
            self.parents[level] = above[np.searchsorted(above, level) - 1]
            self.elements[level] = self.elements[self.parents[level]] + (self.steps[level] & 1)

    @property
    def trie(self) -> Trie:
        starts = np.append(0, np.cumsum(np.bincount(self.parents[1:], minlength=len(self.steps))))
        children = 1 + np.argsort(self.parents[1:], kind="stable")
        return Trie(self.steps, self.lengths, self.counts, self.parents, starts, children)

    def spell(self, chosen: Array) -> StepLists:
        starts = np.append(0, np.cumsum(self.lengths[chosen]))
        steps, places = np.empty(starts[-1], np.int64), starts[1:] - 1
        while len(chosen):
            steps[places] = self.steps[chosen]
            chosen = self.parents[chosen]
            chosen, places = chosen[chosen > 0], places[chosen > 0] - 1
        return StepLists(starts, steps)

    def halves(self) -> tuple[Array, Array]:
        """For each node, those of its pattern without the last element, and of that element alone."""
        width = int(self.steps.max()) + 1
        keys = self.parents[1:] * width + self.steps[1:]
        order = np.argsort(keys)
        before, alone = np.zeros((2, len(self.steps)), np.int64)
        for level in self._levels[1:]:
            parents, opens = self.parents[level], self.steps[level] & 1 == 1
            before[level] = np.where(opens, parents, before[parents])
            alone[level] = (
                1
                + order[
                    np.searchsorted(keys, np.where(opens, 0, alone[parents]) * width + self.steps[level], sorter=order)
                ]
            )
        return before, alone

    def subsumed(self, job: Job, needs_same_count: bool, one_item_suffices: bool) -> Array:
        """True for each pattern that another contains; with `needs_same_count`, another of its count.

        If the subpatterns of a frequent pattern are all frequent, it suffices to look one item down from each.
        """
        size, longest, trie = len(self.steps), int(self.lengths.max()), self.trie
        flags, order = np.zeros(size, bool), np.concatenate(self._levels[::-1])[:-1]
        visits = threading.local()

        def mark(part: tuple[int, int]) -> None:
            if not hasattr(visits, "by"):
                visits.by = np.zeros(size, np.int64)
            buffers = np.empty((2, longest), np.int64), np.empty(longest + 1, _FRAME)
            spare = 1 if one_item_suffices else longest
            _mark(trie, order[part[0] : part[1]], needs_same_count, spare, *buffers, visits.by, flags, job.cancelled)

        job.map("comparing patterns", mark, job.ranges(len(order), 256, per_thread=16))
        return flags


@kernel
def _mark(
    trie: Trie,
    wholes: Array,
    needs_same_count: bool,
    spare: int,
    buffers: Array,
    frames: Array,
    visits: Array,
    flags: Array,
    cancelled: Array,
) -> None:
    """Walk the trie along the subsequences of each whole that leave out at most `spare` items."""
    items, elements = buffers[0], buffers[1]
    for whole in wholes:
        length, node, opens = trie.lengths[whole], whole, 0
        if cancelled[0] or (spare > 1 and flags[whole]):  # What contains it will mark all that it would.
            continue
        for at in range(length - 1, -1, -1):
            items[at] = trie.steps[node] >> 1
            elements[at] = (elements[at + 1] - opens) if at < length - 1 else length
            opens, node = trie.steps[node] & 1, trie.parents[node]
        frames[0].node, frames[0].last, frames[0].next, frames[0].may_follow = 0, -1, 0, 1
        depth = 0
        while depth >= 0:
            frame = frames[depth]
            at = frame.next
            follows = frame.last < 0 or (at < length and elements[at] != elements[frame.last])
            if at == length or at - depth > spare or (follows and not frame.may_follow):
                depth -= 1
                continue
            frame.next += 1
            part = child_of(trie, frame.node, 2 * items[at] + follows)
            if part > 0 and part != whole:
                if trie.counts[part] == trie.counts[whole] or not needs_same_count:
                    flags[part] = True
                # Whatever can follow a later match can follow the first, so a later one only tries its own element.
                depth += 1
                frames[depth].node, frames[depth].last, frames[depth].next = part, at, at + 1
                frames[depth].may_follow = visits[part] != whole
                visits[part] = whole


@inline
def child_of(trie: Trie, node: int, step: Any) -> int:
    low, high = trie.starts[node], trie.starts[node + 1]
    while low < high:
        middle = (low + high) >> 1
        if trie.steps[trie.children[middle]] < step:
            low = middle + 1
        else:
            high = middle
    found = low < trie.starts[node + 1] and trie.steps[trie.children[low]] == step
    return trie.children[low] if found else 0
