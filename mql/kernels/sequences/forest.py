"""A forest of sequences, with the links that rules, closedness and spelling need."""

import threading
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.itemsets.model import NODE
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import NestedLists, StepLists, WantedSequences

_FRAME = np.dtype([(name, np.int64) for name in ("node", "last", "next", "may_follow")])
# A pattern that can lose an item in more ways has more subpatterns than any forest can hold.
_MOST_DELETIONS = 128
_NODES_A_TASK = 4096


class Trie(NamedTuple):
    """Node 0 is the root. `slots` is a hash table of the other nodes, by parent and step."""

    nodes: Array
    parents: Array
    slots: Array

    @staticmethod
    def empty() -> "Trie":
        return Trie(np.zeros(1, NODE), np.zeros(1, np.int32), np.zeros(1, np.int32))


class SequenceForest:
    """A node with count 0 is only a step on the way to others."""

    def __init__(self, job: Job, nodes: Array) -> None:
        self._job, self.nodes = job, joined([np.zeros(1, NODE), nodes])
        self.lengths, self.counts = self.nodes["length"], self.nodes["count"]
        self.parents, self.elements = np.zeros((2, len(self.nodes)), np.int32)
        job.run("linking patterns", lambda: _link(self.nodes, self.parents, self.elements))

    @cached_property
    def trie(self) -> Trie:
        trie = Trie(self.nodes, self.parents, np.zeros(2 << len(self.nodes).bit_length(), np.int32))
        self._job.run("linking patterns", lambda: _fill_slots(trie))
        return trie

    def meeting(self, wanted: WantedSequences) -> Array:
        """The nodes that are wanted for themselves."""
        is_long = (self.elements >= wanted.min_elements) & (self.lengths >= wanted.min_items)
        return np.flatnonzero(is_long & (self.counts > 0))

    def spell(self, chosen: Array, labels: Array) -> NestedLists:
        """The chosen patterns, with a label for each item."""
        starts, places = np.zeros((2, len(chosen) + 1), np.int64)
        np.cumsum(self.elements[chosen], out=starts[1:])
        np.cumsum(self.lengths[chosen], out=places[1:])
        lists = NestedLists(starts, np.empty(starts[-1] + 1, np.int64), np.empty(places[-1], np.int32))
        lists.element_starts[-1] = places[-1]
        chosen, labels = chosen.astype(np.int64, copy=False), np.require(labels, np.int32, "W")
        self._job.map(
            "listing patterns",
            lambda part: _spell(self.nodes, self.parents, chosen, *part, places, labels, lists),
            self._job.ranges(len(chosen), _NODES_A_TASK, per_thread=4),
        )
        return lists

    def steps(self, chosen: Array) -> StepLists:
        return self.spell(chosen, np.arange(self.nodes["item"].max() // 2 + 1, dtype=np.int32)).as_steps()

    @cached_property
    def halves(self) -> tuple[Array, Array]:
        """For each node, those of its pattern without the last element, and of that element alone, or else 0."""
        trie, (before, alone) = self.trie, np.zeros((2, len(self.nodes)), np.int32)
        self._job.run("linking patterns", lambda: _halve(trie, before, alone))
        return before, alone

    def subsumed(self, needs_same_count: bool, one_item_suffices: bool) -> Array:
        """True for each pattern that another contains; with `needs_same_count`, another of its count.

        If the subpatterns of a frequent pattern are all frequent, it suffices to look one item down from each.
        """
        job, size, longest, trie = self._job, len(self.nodes), int(self.lengths.max()), self.trie
        flags, visits = np.zeros(size, bool), threading.local()

        def mark_deletions(part: tuple[int, int]) -> None:
            deletions = np.empty((longest + 1, min(longest, _MOST_DELETIONS) + 2), np.int32)
            _mark_deletions(trie, *part, needs_same_count, deletions, flags, job.cancelled)

        def mark_all(part: tuple[int, int]) -> None:
            if not hasattr(visits, "by"):
                visits.by = np.zeros(size, np.int64)
            buffers = np.empty((2, longest), np.int64), np.empty(longest + 1, _FRAME)
            _mark_all(trie, order[part[0] : part[1]], needs_same_count, *buffers, visits.by, flags, job.cancelled)

        if one_item_suffices:
            trees = np.append(np.flatnonzero(self.lengths == 1), size)
            cuts = trees[trees.searchsorted([start for start, _ in job.ranges(size, _NODES_A_TASK, per_thread=8)])]
            job.map("comparing patterns", mark_deletions, list(pairwise(sorted({*cuts.tolist(), size}))))
        else:
            order = np.argsort((longest - self.lengths).astype(np.min_scalar_type(longest)), kind="stable")[:-1]
            job.map("comparing patterns", mark_all, job.ranges(len(order), 256, per_thread=16))
        return flags


@kernel
def _link(nodes: Array, parents: Array, elements: Array) -> None:
    for node in range(1, len(nodes)):
        parent = node - 1
        while nodes[parent].length >= nodes[node].length:
            parent = parents[parent]
        parents[node], elements[node] = parent, elements[parent] + (nodes[node].item & 1)


@kernel
def _fill_slots(trie: Trie) -> None:
    for node in range(1, len(trie.nodes)):
        trie.slots[_slot_of(trie, np.int64(trie.parents[node]), np.int64(trie.nodes[node].item))] = node


@inline
def _slot_of(trie: Trie, node: Any, step: Any) -> Any:
    slot = ((node << 32) + step) * 0x2545F4914F6CDD1D
    slot = (slot ^ (slot >> 29)) * 0x2545F4914F6CDD1D >> 32
    while True:
        slot &= len(trie.slots) - 1
        child = np.uint32(trie.slots[slot])
        if child == 0 or (trie.parents[child] == node and trie.nodes[child].item == step):
            return slot
        slot += 1


@inline
def child_of(trie: Trie, node: Any, step: Any) -> Any:
    """0 if there is none."""
    return trie.slots[_slot_of(trie, np.int64(node), np.int64(step))]


@kernel
def _spell(
    nodes: Array, parents: Array, chosen: Array, first: int, last: int, places: Array, labels: Array, lists: NestedLists
) -> None:
    for pattern in range(first, last):
        node, element = np.uint32(chosen[pattern]), lists.starts[pattern + 1] - 1
        for place in range(places[pattern + 1] - 1, places[pattern] - 1, -1):
            lists.items[place], lists.element_starts[element] = labels[nodes[node].item >> 1], place
            node, element = np.uint32(parents[node]), element - (nodes[node].item & 1)


@kernel
def _halve(trie: Trie, before: Array, alone: Array) -> None:
    for node in range(1, len(trie.nodes)):
        parent, step = trie.parents[node], trie.nodes[node].item
        before[node] = parent if step & 1 else before[parent]
        alone[node] = child_of(trie, 0 if step & 1 else alone[parent], step)


@kernel
def _mark_deletions(
    trie: Trie, first: int, last: int, needs_same_count: bool, deletions: Array, flags: Array, cancelled: Array
) -> None:
    """The patterns with one item fewer are the parent, and those of the parent with this node's step.

    Row n of `deletions` is for the latest node of length n: their number, and then they, with the parent last.
    """
    for whole in range(first, last):
        if cancelled[0]:
            return
        node, parent, size = trie.nodes[whole], trie.parents[whole], 1
        above, own, previous = deletions[node.length - 1], deletions[node.length], -1
        for number in range(1, above[0] + 1 if parent else 0):
            # An element that loses its first item is opened by the next.
            part = child_of(trie, above[number], node.item | (trie.nodes[parent].item & (number == above[0])))
            own[size] = part
            size, previous = size + (part != previous), part
            if trie.nodes[part].count == node.count or not needs_same_count:
                flags[part] = True
        own[0], own[size] = size, parent
        if trie.nodes[parent].count == node.count or not needs_same_count:
            flags[parent] = True


@kernel
def _mark_all(
    trie: Trie,
    wholes: Array,
    needs_same_count: bool,
    buffers: Array,
    frames: Array,
    visits: Array,
    flags: Array,
    cancelled: Array,
) -> None:
    """Walk the trie along the subsequences of each whole."""
    items, elements = buffers[0], buffers[1]
    for whole in wholes:
        length, node, opens = trie.nodes[whole].length, whole, 0
        if cancelled[0] or flags[whole]:  # What contains it will mark all that it would.
            continue
        for at in range(length - 1, -1, -1):
            items[at] = trie.nodes[node].item >> 1
            elements[at] = (elements[at + 1] - opens) if at < length - 1 else length
            opens, node = trie.nodes[node].item & 1, trie.parents[node]
        frames[0].node, frames[0].last, frames[0].next, frames[0].may_follow = 0, -1, 0, 1
        depth = 0
        while depth >= 0:
            frame = frames[depth]
            at = frame.next
            follows = frame.last < 0 or (at < length and elements[at] != elements[frame.last])
            if at == length or (follows and not frame.may_follow):
                depth -= 1
                continue
            frame.next += 1
            part = child_of(trie, frame.node, 2 * items[at] + follows)
            if part > 0 and part != whole:
                if trie.nodes[part].count == trie.nodes[whole].count or not needs_same_count:
                    flags[part] = True
                # Whatever can follow a later match can follow the first, so a later one only tries its own element.
                depth += 1
                frames[depth].node, frames[depth].last, frames[depth].next = part, at, at + 1
                frames[depth].may_follow = visits[part] != whole
                visits[part] = whole
