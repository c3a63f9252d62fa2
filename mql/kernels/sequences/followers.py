"""How often and how soon a rule's right side follows its left, counted by elements and not by groups.

An *end* is an element at which the left side ends, and a *hit* is an end that the right side follows within the limits.
The rules form a prefix tree, which is walked as PrefixSpan would grow it, so rules share the work on their prefixes.

The ends from which a place can be reached are neighbours in the list of ends. So a match of the right side carries
their range, and is the first match for those of them that the match before it did not have.

A pattern of one element is taken as a rule whose left side ends at every element. Its hits give the base rate.
"""

import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.itemsets.model import UNBOUNDED, Baskets
from mql.kernels.jit import helper, inline, kernel
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import GapLimits, StepLists, Timelines
from mql.kernels.sequences.timelines import Roots, horizon_at, make_timed_timelines, onward

INITIAL_CAPACITY = 1 << 16
# The delays of so many hits are held at once, if memory allows, or else those of one rule.
MOST_DELAYS = 1 << 23

_BRANCH = np.dtype([(name, np.int32) for name in ("step", "child", "sibling")])
# An occurrence, which can be reached from the ends numbered from `low` up to `high`, and itself reaches up to `reach`.
_MATCH = np.dtype([(name, np.uint32) for name in ("at", "horizon", "low", "high", "reach")])
# A node has `size` matches. The latest lies just before the place `after`, and has this `high`.
_COUNTER = np.dtype([("cursor", np.int64), *((name, np.uint32) for name in ("size", "hits", "high", "after"))])
_LEVEL = np.dtype([(name, np.int64) for name in ("next", "used", "start", "stop", "lhs_start", "lhs_stop")])


class RuleTree(NamedTuple):
    """A prefix tree whose root is node 0, with parents before their children; and three of its nodes for each rule."""

    parents: Array
    steps: Array
    wholes: Array
    lhs: Array
    rhs: Array

    @staticmethod
    def of(wholes: StepLists, lhs: StepLists, rhs: StepLists) -> "RuleTree":
        lengths = np.concatenate([np.diff(some.starts) for some in (wholes, lhs, rhs)])
        steps, starts = np.concatenate([wholes.steps, lhs.steps, rhs.steps]), np.cumsum(lengths) - lengths
        nodes, levels, size = np.zeros(len(lengths), np.int64), [np.zeros(1, np.int64)], 1
        for depth in range(lengths.max(initial=0)):
            longer = np.flatnonzero(lengths > depth)
            level, places = np.unique(nodes[longer] << 32 | steps[starts[longer] + depth], return_inverse=True)
            nodes[longer], size = size + places, size + len(level)
            levels.append(level)
        keys = np.concatenate(levels)
        return RuleTree((keys >> 32).astype(np.int32), keys.astype(np.int32), *np.split(nodes, 3))

    def only(self, rules: Array) -> "RuleTree":
        return self._replace(wholes=self.wholes[rules], lhs=self.lhs[rules], rhs=self.rhs[rules])


class _Delays(NamedTuple):
    """A node's delays go to `out` from its place in `starts`, unless that is -1 or `starts` is empty."""

    starts: Array
    times: Array
    out: Array
    # The same two as doubles, if that is what the times are.
    float_times: Array
    float_out: Array


class _Walk(NamedTuple):
    branches: Array
    counters: Array
    delays: _Delays
    # For each step, the child that it leads to from the current node, or 0.
    children: Array
    levels: Array
    matches: Array


class Followers:
    """The rules of a tree in some groups.

    A delay is a uint64: a difference of whole times, or the bits of a double, which rise as it does.
    """

    def __init__(
        self, job: Job, groups: Baskets, times: Array, item_count: int, limits: GapLimits, tree: RuleTree
    ) -> None:
        self._job, self._tree, self._item_count = job, tree, item_count
        branches, keep = self._linked(np.append(tree.wholes, tree.rhs))
        # Without any limit, the timelines would list only the earliest occurrences.
        limits = limits if limits != GapLimits() else GapLimits(max_step=UNBOUNDED)
        self._timelines, self._roots, self._times = make_timed_timelines(job, groups, times, limits, keep)
        self.element_groups = self._timelines.elements["group"]
        self._sources = np.empty((len(self.element_groups), 2), np.uint32)
        job.run("measuring rules", lambda: _find_sources(self._timelines, self._sources))
        counters = self._walk(branches, np.empty(0, np.int64), np.empty(0, np.uint64))
        self.hits, self.ends, self.base_hits = (
            counters[name][nodes].astype(np.int64)
            for name, nodes in (("hits", tree.wholes), ("size", tree.lhs), ("hits", tree.rhs))
        )

    def middle_delays(self) -> Array:
        """The lower and the upper middle of each rule's delays. Without a hit, the greatest and the least uint64."""
        middles = np.zeros((2, len(self.hits)), np.uint64)
        middles[0] = ~middles[0]
        for batch in self._batches():
            self._job.map("measuring delays", lambda part: _select_middles(*part, middles), batch)
        return middles

    def delay_histograms(self, lows: Array, widths: Array, bins: int) -> Array:
        """Bin 0 counts the delays below a low, and the other `bins` follow it. Each rule has two lows and widths."""
        counts = np.zeros((2, len(self.hits), bins + 1), np.int64)
        lows, widths = lows.copy(), widths.copy()  # They may have arrived read-only, which is another type to numba.
        for batch in self._batches():
            self._job.map("measuring delays", lambda part: _count_in_bins(*part, lows, widths, counts), batch)
        return counts

    def _batches(self) -> Iterator[list[tuple[Array, Array, Array]]]:
        """Each has parts for the threads: some rules, where the delays of each start, and the delays."""
        rules = np.flatnonzero(self.hits)
        numbers = np.cumsum(self.hits[rules]) // int(min(MOST_DELAYS, self._job.capacity / 16 + 1))
        for some in np.split(rules, np.flatnonzero(np.diff(numbers)) + 1):
            starts, nodes = np.append(0, np.cumsum(self.hits[some])), self._tree.wholes[some]
            by_node, delays = np.full(len(self._tree.steps), -1), np.empty(starts[-1], np.uint64)
            by_node[nodes] = starts[:-1]
            self._walk(self._linked(nodes)[0], by_node, delays)
            cuts = starts.searchsorted([start for start, _ in self._job.ranges(len(delays), 4096, per_thread=4)])
            parts = pairwise([*cuts.tolist(), len(some)])
            yield [(some[first:last], starts[first : last + 1], delays) for first, last in parts]

    def _linked(self, nodes: Array) -> tuple[Array, Array]:
        """The part of the tree that leads to the nodes, and True for each item in it."""
        parents, steps = (np.require(array, np.int32, ["C", "W"]) for array in self._tree[:2])
        branches, keep = np.zeros(len(steps), _BRANCH), np.zeros(self._item_count, bool)
        is_wanted = np.zeros(len(steps), bool)
        is_wanted[nodes] = True
        self._job.run("linking patterns", lambda: _link(parents, steps, is_wanted, branches, keep))
        return branches, keep

    def _walk(self, branches: Array, starts: Array, out: Array) -> Array:
        job, timelines, times, workers = self._job, self._timelines, self._times, threading.local()
        float_times = times if times.dtype.kind == "f" else np.empty(0)
        delays = _Delays(starts, times.view(np.uint64), out, float_times, out.view(np.float64))
        counters, firsts = np.zeros(len(branches), _COUNTER), np.flatnonzero(self._tree.parents == 0)[1:]
        firsts = firsts[branches["step"][firsts] != 0]

        def new_walk(capacity: int) -> _Walk:
            children, levels = np.zeros(2 * self._item_count, np.int32), np.zeros(timelines.longest + 2, _LEVEL)
            return _Walk(branches, counters, delays, children, levels, np.empty(capacity, _MATCH))

        def walk(part: tuple[int, int]) -> None:
            if not hasattr(workers, "walk"):
                workers.walk = new_walk(INITIAL_CAPACITY)
            left = firsts[part[0] : part[1]]
            while len(left := left[_walk(timelines, self._roots, self._sources, left, workers.walk, job.cancelled) :]):
                job.check_memory(2 * workers.walk.matches.nbytes)
                workers.walk = new_walk(2 * len(workers.walk.matches))

        job.map("measuring rules", walk, job.ranges(len(firsts), 1, per_thread=32))
        return counters


@kernel
def _link(parents: Array, steps: Array, is_wanted: Array, branches: Array, keep: Array) -> None:
    for node in range(len(parents) - 1, 0, -1):
        branch, parent = branches[node], branches[parents[node]]
        if is_wanted[node] or branch.child:
            branch.step, branch.sibling, parent.child = steps[node], parent.child, node
            keep[steps[node] >> 1] = True


@inline
def _reach(timelines: Timelines, element: Any, horizon: Any) -> Any:
    """A place before which all that may follow lies. It never falls from one end to the next."""
    return element.last if len(timelines.uneven) else min(element.last, horizon)


@kernel
def _find_sources(timelines: Timelines, sources: Array) -> None:
    """For each element, the range of the elements from which it can be reached."""
    elements, low, high = timelines.elements, 0, 0
    for number in range(len(elements)):
        end = elements[number].end
        while low < number and _reach(timelines, elements[low], elements[low].horizon) < end:
            low += 1
        while high < number and elements[high].first < end:
            high += 1
        sources[number, 0], sources[number, 1] = low, high


@kernel
def _walk(timelines: Timelines, roots: Roots, sources: Array, firsts: Array, walk: _Walk, cancelled: Array) -> int:
    """Tally the trees of the `firsts`. Gives how many were done before `matches` proved too small."""
    branches, levels = walk.branches, walk.levels
    for done in range(len(firsts)):
        first = np.int64(firsts[done])
        item, counter = branches[first].step >> 1, walk.counters[first]
        occurrences = roots.occurrences[roots.starts[item] : roots.starts[item + 1]]
        if len(occurrences) > len(walk.matches):
            return done
        counter.cursor, counter.size, counter.hits, counter.high, counter.after = len(occurrences), 0, 0, 0, 0
        for number in range(len(occurrences)):
            match, element = walk.matches[number], timelines.element_of[occurrences[number].at]
            match.at, match.horizon = occurrences[number].at, occurrences[number].horizon
            match.low, match.high = sources[element, 0], sources[element, 1]
            _count_match(timelines, walk, walk.matches[:0], first, match.at, np.int64(match.low), np.int64(match.high))
        levels[0].next, levels[0].used, depth = first, len(occurrences), 0
        while depth >= 0 and not cancelled[0]:
            level, node = levels[depth], levels[depth].next
            if node == 0:
                depth -= 1
                continue
            branch, counter = branches[node], walk.counters[node]
            level.next = branch.sibling if depth else 0
            if branch.child and counter.size:
                depth += 1
                own, opens = levels[depth], branch.step & 1
                own.next, own.used = branch.child, level.used
                own.start, own.stop = counter.cursor - counter.size, counter.cursor
                own.lhs_start = level.start if opens else level.lhs_start
                own.lhs_stop = level.stop if opens else level.lhs_stop
                if not _extend(timelines, walk, own):
                    return done
    return len(firsts)


@helper
def _extend(timelines: Timelines, walk: _Walk, level: Any) -> bool:
    """Tally a node's children, and then list the matches of those that have children. False if they do not fit."""
    for turn in range(2):
        is_listing, child, widens, follows = turn == 1, np.int64(level.next), False, False
        while child:
            branch, counter = walk.branches[child], walk.counters[child]
            if is_listing:
                counter.cursor = level.used
                level.used += counter.size if branch.child else 0
            else:
                counter.size, counter.hits, counter.high, counter.after = 0, 0, 0, 0
            if not is_listing or (branch.child and counter.size):
                walk.children[branch.step] = child
                widens, follows = widens or branch.step & 1 == 0, follows or branch.step & 1 == 1
            child = np.int64(branch.sibling)
        if level.used > len(walk.matches):
            return False
        if widens:
            _scan_elements(timelines, walk, level, is_listing)
        if follows:
            _scan_onward(timelines, walk, level, is_listing)
        child = np.int64(level.next)
        while child:
            walk.children[walk.branches[child].step] = 0
            child = np.int64(walk.branches[child].sibling)
    return True


@inline
def _scan_elements(timelines: Timelines, walk: _Walk, level: Any, is_listing: bool) -> None:
    ends = walk.matches[level.lhs_start : level.lhs_stop]
    for number in range(level.start, level.stop):
        match = walk.matches[number]
        for at in range(np.uint32(match.at + 1), timelines.elements[timelines.element_of[match.at]].end):
            child = np.int64(walk.children[np.uint32(2 * timelines.items[at])])
            if child and is_listing:
                _list(walk, child, np.uint32(at), match.horizon, np.int64(match.low), np.int64(match.high))
            elif child:
                _count_match(timelines, walk, ends, child, np.uint32(at), np.int64(match.low), np.int64(match.high))


@inline
def _scan_onward(timelines: Timelines, walk: _Walk, level: Any, is_listing: bool) -> None:
    ends, farthest, low = walk.matches[level.start : level.stop], np.uint32(0), np.int64(0)
    for number in range(len(ends)):
        element = timelines.elements[timelines.element_of[ends[number].at]]
        farthest = max(farthest, ends[number].horizon)
        ends[number].reach = _reach(timelines, element, farthest)
        for at in range(element.first, onward(timelines, ends, number, farthest)):
            child = np.int64(walk.children[np.uint32(2 * timelines.items[at] + 1)])
            horizon = horizon_at(timelines, ends, number, farthest, at) if child else np.uint32(0)
            if horizon:
                while ends[low].reach <= at:
                    low += 1
                if is_listing:
                    _list(walk, child, np.uint32(at), horizon, low, number + 1)
                else:
                    _count_match(timelines, walk, ends, child, np.uint32(at), low, number + 1)


@inline
def _list(walk: _Walk, node: Any, at: Any, horizon: Any, low: Any, high: Any) -> None:
    match = walk.matches[walk.counters[node].cursor]
    match.at, match.horizon, match.low, match.high = at, horizon, low, high
    walk.counters[node].cursor += 1


@inline
def _count_match(timelines: Timelines, walk: _Walk, ends: Array, node: Any, at: Any, low: Any, high: Any) -> None:
    """Count a match, and the ends for which it is the first. No `ends` stands for all the elements."""
    counter, out = walk.counters[node], walk.delays.starts[node] if len(walk.delays.starts) else -1
    if len(timelines.uneven) or out >= 0:
        _count_ends(timelines, walk.delays, ends, counter, out, at, low, high)
    else:
        counter.hits += max(high - max(low, np.int64(counter.high)), 0)
    counter.size, counter.high, counter.after = counter.size + 1, high, at + 1


@helper
def _count_ends(
    timelines: Timelines, delays: _Delays, ends: Array, counter: Any, out: Any, at: Any, low: Any, high: Any
) -> None:
    later = timelines.element_of[at]
    for number in range(low if len(timelines.uneven) else max(low, np.int64(counter.high)), high):
        earlier = np.int64(timelines.element_of[ends[number].at]) if len(ends) else number
        if len(timelines.uneven):
            element = timelines.uneven[earlier]
            horizon = ends[number].horizon if len(ends) else element.horizon
            if not counter.after <= element.first <= at < min(element.last, horizon):
                continue
        if out >= 0 and len(delays.float_times):
            delays.float_out[out + counter.hits] = delays.float_times[later] - delays.float_times[earlier]
        elif out >= 0:
            delays.out[out + counter.hits] = delays.times[later] - delays.times[earlier]
        counter.hits += 1


@kernel
def _select_middles(rules: Array, starts: Array, delays: Array, middles: Array) -> None:
    """Quickselect (Hoare, 1961) puts the lower middle in its place, with nothing less after it."""
    for number in range(len(rules)):
        own = delays[starts[number] : starts[number + 1]]
        middle, first, last, draw = (len(own) - 1) // 2, 0, len(own) - 1, 1
        while first < last:
            draw = draw * 48271 % 2147483647  # Delays often rise and fall in waves, which would defeat a fixed pivot.
            pivot, left, right = own[first + draw % (last - first + 1)], first, last
            while left <= right:
                while own[left] < pivot:
                    left += 1
                while own[right] > pivot:
                    right -= 1
                if left <= right:
                    own[left], own[right] = own[right], own[left]
                    left, right = left + 1, right - 1
            first, last = left if right < middle else first, right if middle < left else last
        upper = own[len(own) // 2]
        for at in range(len(own) // 2, len(own)):
            upper = min(upper, own[at])
        middles[0, rules[number]], middles[1, rules[number]] = own[middle], upper


@kernel
def _count_in_bins(rules: Array, starts: Array, delays: Array, lows: Array, widths: Array, counts: Array) -> None:
    for number in range(len(rules)):
        for side in range(2):
            low, width, own = lows[side, rules[number]], widths[side, rules[number]], counts[side, rules[number]]
            for delay in delays[starts[number] : starts[number + 1]]:
                if delay < low:
                    own[0] += 1
                elif (delay - low) // width < np.uint64(len(own) - 1):
                    own[np.int64((delay - low) // width) + 1] += 1
