"""High-utility itemsets by EFIM: those whose value reaches a threshold, or the k of highest value.

The search is depth first, in the forest's own order, and `utility_projection.py` bounds it. A top-k search first
raises its threshold by short best-first searches: of single items, pairs and triples, and then of whole baskets.
"""

import threading
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mql.kernels.forests import joined
from mql.kernels.itemsets.matching import Amounts
from mql.kernels.itemsets.model import NODE, Baskets, Kind, WantedItemsets
from mql.kernels.itemsets.utility_projection import (
    CANDIDATE,
    ENTRY,
    GOAL,
    LEVEL,
    OCCURRENCE,
    TRANSACTION,
    ProjectionBuffers,
    Store,
    project,
    replace_least,
    sort_baskets,
)
from mql.kernels.jit import inline, kernel
from mql.kernels.job import Array, Job, LimitError, read_only
from mql.kernels.links import Links

INITIAL_CAPACITY = 1 << 14
# A step is about the copying of one entry. A kernel returns after so many, so that limits and Ctrl-C are noticed.
STEPS_A_CALL = 1 << 22
# Each search that raises the threshold may take so many steps, and so many more for each entry.
SEEDING_STEPS, SEEDING_STEPS_AN_ENTRY = 1 << 21, 4
# The search is given up after so many steps for each pattern that max_patterns allows, and for each entry.
STEPS_A_PATTERN, STEPS_AN_ENTRY, FEWEST_PATTERNS = 80, 200, 1_000_000
# A task costs about as much as searching this many entries of sparse baskets.
ENTRIES_A_TASK, MOST_TASKS_A_THREAD = 2048, 24
BYTES_AN_ENTRY, BYTES_A_BASKET = 72, 160

_DONE, _PAUSED, _FULL = range(3)
_STEPS_A_NODE = 16
_LARGEST = float(np.finfo(np.float64).max)


class ValuedForest(NamedTuple):
    """A forest without its root, and each node's value if those are exact. If not, it may hold a few too many."""

    nodes: Array
    values: Array | None


class _Numbers:
    """Amounts as the search adds them: all finite, with sums that cannot overflow."""

    def __init__(self, amounts: Array) -> None:
        is_finite = np.isfinite(amounts)
        values = amounts if is_finite.all() else np.where(is_finite, amounts, 0.0)
        sizes = np.abs(values)
        self._scale = 2.0**-200 if sizes.max(initial=0) > 2.0**800 else 1.0
        if self._scale < 1:
            values, sizes = values * self._scale, sizes * self._scale
        total, self._losses = float(sizes.sum()), -float(values.sum(where=values < 0))
        self.is_exact = total < 2**53 and self._scale == 1 and bool((np.rint(values) == values).all())
        # Sums beyond this stand for infinities. A sum of both infinities is NaN, which SQL puts above all numbers.
        self._beyond = min(2 * total + 1, _LARGEST * self._scale)
        if np.isinf(amounts).any():
            self.is_exact, falls = False, amounts == -np.inf
            values[falls], values[amounts == np.inf] = -4 * total - 2, (8 * total + 4) * (falls.sum() + 1)
        self.values = read_only(np.ascontiguousarray(values))
        self._error = 0.0 if self.is_exact else (len(values) + 16) * 2.0**-50

    def limits(self, min_value: float) -> Array:
        """The threshold, which threads share and may raise; three numbers for `_threshold`; and the given bound."""
        slack = 2 * self._error * self._losses + (2.0**-1000 if self._error else 0)
        limits = np.array([0, self._beyond, self._error, slack, min_value * self._scale])
        limits[0] = _threshold(limits[4], limits)
        return limits


class _Problem(NamedTuple):
    source: Store  # The baskets themselves.
    root: Store
    conflicts: Links
    limits: Array


class _Path(NamedTuple):
    levels: Array
    items: Array
    marks: Array  # For each rank, the stamp of the last path that was seen to hold it.
    best: Array  # A heap of the highest values or counts so far.
    nodes: Array
    values: Array


def search(
    job: Job,
    baskets: Baskets,
    amounts: Amounts,
    item_count: int,
    base: Array,
    ranked: Array,
    addable: int,
    wanted: WantedItemsets,
    conflicts: Links,
) -> ValuedForest:
    """The itemsets of the first `addable` ranks, with the amounts of `base`, which every basket holds.

    Later ranks only show that an itemset is not closed. With `top`, some that are not among the first may come too.
    """

    def prepare() -> tuple[_Numbers, _Search]:
        numbers, ranks = _Numbers(amounts.values), np.full(item_count + 1, -1)
        ranks[ranked], ranks[base] = np.arange(len(ranked)), len(ranked)
        job.check_memory(BYTES_AN_ENTRY / 2 * len(baskets.items), "mine fewer rows")
        source, longest = _store(len(baskets.items), baskets.size, 0, 0), int(np.diff(baskets.starts).max(initial=0))
        rows, keys = read_only(np.ascontiguousarray(amounts.rows, np.int64)), np.empty(2 * longest, np.int64)
        size = sort_baskets(baskets, ranks, len(ranked), rows, numbers.values, keys, source)
        limits = numbers.limits(wanted.min_value)
        problem = _Problem(source._replace(entries=source.entries[:size]), source, conflicts, limits)
        own = _Search(job, problem, len(ranked), addable, longest)
        if wanted.top and wanted.is_by_value:
            own.raise_threshold(wanted)
        own.project_root(wanted)
        return numbers, own

    numbers, own = job.run("searching itemsets", prepare)
    nodes, values = own.explore(wanted)
    nodes["count"][values < own.problem.limits[0]] = 0
    return ValuedForest(nodes, values if numbers.is_exact else None)


def _store(*sizes: int) -> Store:
    # A sweep writes each entry before it knows whether to keep it, and so needs one place more.
    entries, transactions, occurrences, candidates = sizes
    return Store(
        np.empty(entries + 1, ENTRY),
        np.empty(transactions, TRANSACTION),
        np.empty(occurrences, OCCURRENCE),
        np.empty(candidates, CANDIDATE),
    )


class _Search:
    def __init__(self, job: Job, problem: _Problem, ranks: int, addable: int, longest: int) -> None:
        self.job, self.ranks, self.addable, self.longest = job, ranks, addable, longest
        self.entries, self.baskets = len(problem.source.entries), len(problem.source.transactions)
        self._root = _store(self.entries, self.baskets, self.entries, ranks)
        self.problem = problem
        self._workers = threading.local()
        self._steps, self._found = list[int](), list[int]()

    def project_root(self, wanted: WantedItemsets) -> None:
        """Make the database of the empty itemset."""
        worker, root, source = self._worker(), self._root, self.problem.source
        root.transactions.view(np.int64)[:] = source.transactions.view(np.int64)
        levels = worker.path.levels
        levels[0] = (0, 0, 0, 0, 0, self.baskets, 0, 0)
        worker.set_goal(wanted)
        _search(self.problem, root, worker.path, worker.scratch, worker.goal, worker.needs, True)
        candidates = root.candidates[: levels["candidates_end"][0]]
        self.problem = self.problem._replace(root=root._replace(candidates=candidates))

    def raise_threshold(self, wanted: WantedItemsets) -> None:
        shortest, most = max(wanted.min_length, 1), SEEDING_STEPS + SEEDING_STEPS_AN_ENTRY * self.entries
        if wanted.top * _STEPS_A_NODE > most:
            return
        for length in [*range(shortest, min(shortest + 3, wanted.max_length)), wanted.max_length]:
            self.project_root(replace(wanted, max_length=length))
            worker = self._worker()
            worker.goal["is_best_first"] = True
            worker.start(self.problem.root.candidates)
            while worker.goal["steps"][0] < most and worker.advance(self.problem, min(most, STEPS_A_CALL)):
                worker.goal["size"] = worker.path.levels["node"] = 0

    def explore(self, wanted: WantedItemsets) -> tuple[Array, Array]:
        job, candidates = self.job, self.problem.root.candidates
        most_steps = STEPS_A_PATTERN * max(job.max_patterns, FEWEST_PATTERNS) + STEPS_AN_ENTRY * self.entries
        # A top-k search meets itemsets that better ones displace later.
        spare = job.max_patterns + FEWEST_PATTERNS if wanted.top else 0
        ready = set[_Worker]()

        def work(part: tuple[int, int]) -> tuple[Array, Array]:
            if (worker := self._worker()) not in ready:
                ready.add(worker)
                worker.set_goal(wanted)
            worker.start(candidates[slice(*part)])
            goal, is_going = worker.goal[0], True
            while is_going:
                steps, found = int(goal["steps"]), int(goal["found"])
                is_going = worker.advance(self.problem, STEPS_A_CALL)
                self._steps.append(int(goal["steps"]) - steps)
                self._found.append(int(goal["found"]) - found)
                job.check_patterns(sum(self._found) - spare, "itemsets")
                if sum(self._steps) > most_steps:
                    raise LimitError(
                        "too many itemsets come near the value for the search to tell them apart",
                        "bound the length, as in HAVING len(items) <= 3, or raise SUPPORT or the bound on value; "
                        "or SET max_patterns higher",
                    )
            return joined([worker.path.nodes[: goal["size"]]]), worker.path.values[: goal["size"]].copy()

        # Ties by count go to the earlier itemset, so that search is one pass.
        tasks = min(1 + self.entries // (ENTRIES_A_TASK * job.threads), MOST_TASKS_A_THREAD)
        is_by_count = wanted.top and not wanted.is_by_value
        parts = [(0, len(candidates))] if is_by_count else job.ranges(len(candidates), 1, per_thread=tasks)
        nodes, values = zip(*job.map("searching itemsets", work, parts), strict=True)
        return joined(list(nodes)), np.concatenate(values)

    def _worker(self) -> "_Worker":
        if not hasattr(self._workers, "own"):
            self._workers.own = _Worker(self)
        worker: _Worker = self._workers.own
        return worker


class _Worker:
    """A thread's buffers. When the kernel finds one too small, it grows and the kernel goes on."""

    def __init__(self, search: _Search) -> None:
        ranks, longest = search.ranks, search.longest
        self.job = search.job
        self.store, self.needs = _store(*[INITIAL_CAPACITY] * 4), np.zeros(5, np.int64)
        self.goal = np.zeros(1, GOAL)
        self.scratch = ProjectionBuffers(
            by_item=np.zeros(ranks, CANDIDATE),
            touched=np.empty(ranks, np.int64),
            dropped=np.where(np.arange(ranks) < search.addable, 0, np.iinfo(np.int64).max),
            rows=np.zeros(longest + 1, np.int64),
            table=np.empty(4 * search.baskets + 2, np.int32),
            largest=np.empty(longest),
        )
        self.path = _Path(
            levels=np.zeros(longest + 2, LEVEL),
            items=np.empty(longest + 1, np.int64),
            marks=np.zeros(ranks, np.int64),
            best=np.empty(0),
            nodes=np.empty(INITIAL_CAPACITY, NODE),
            values=np.empty(INITIAL_CAPACITY),
        )

    def set_goal(self, wanted: WantedItemsets) -> None:
        terms = (wanted.min_count, wanted.min_length, wanted.max_length, wanted.kind == Kind.CLOSED)
        self.goal[0] = (*terms, wanted.top, wanted.is_by_value, 0, 0, 0, 0, 0, 0, self.goal["stamp"][0] + 1)
        self.job.check_memory(8 * wanted.top)
        self.path = self.path._replace(best=np.full(wanted.top, -np.inf))

    def start(self, candidates: Array) -> None:
        self.needs[3] = len(candidates)
        self._grow()
        self.store.candidates.view(np.int64)[: candidates.nbytes // 8] = candidates.view(np.int64)
        self.path.levels[0] = (0, 0, 0, -1, 0, 0, 0, len(candidates))
        self.goal["depth"] = self.goal["size"] = 0

    def advance(self, problem: _Problem, steps: int) -> bool:
        """Whether there is more to do."""
        self.goal["pause"] = self.goal["steps"] + steps
        while (status := _search(problem, self.store, self.path, self.scratch, self.goal, self.needs, False)) == _FULL:
            self._grow()
        return status == _PAUSED and not self.job.cancelled[0]

    def _grow(self) -> None:
        def grown(buffer: Array, need: int) -> Array:
            if need <= len(buffer):
                return buffer
            self.job.check_memory(3 * need * buffer.itemsize)
            larger = np.empty(2 * need, buffer.dtype)
            larger.view(np.uint8)[: buffer.nbytes] = buffer.view(np.uint8)
            return larger

        *sizes, nodes = self.needs.tolist()
        self.store = Store(*map(grown, self.store, sizes))
        self.path = self.path._replace(nodes=grown(self.path.nodes, nodes), values=grown(self.path.values, nodes))


@kernel
def _threshold(value: float, limits: Array) -> float:
    """What the search's own sum is at least, for any itemset whose exact sum reaches that of `value`."""
    beyond, error, slack = limits[1], limits[2], limits[3]
    value = min(value, beyond)
    return value - error * abs(value) - slack if value > -beyond else -np.inf


@kernel
def _search(
    problem: _Problem,
    store: Store,
    path: _Path,
    scratch: ProjectionBuffers,
    goals: Array,
    needs: Array,
    only_root: bool,
) -> int:
    """With `only_root`, it makes the first database and stops. A kernel for that would compile `project` again."""
    goal, limits, conflicts = goals[0], problem.limits, problem.conflicts
    if only_root:
        project(problem.source.entries, store, path.levels[0], goal, goal.depth, limits[0], goal.stamp, scratch)
        return _DONE
    while goal.depth >= 0:
        if goal.steps >= goal.pause:
            return _PAUSED
        length, level, child = goal.depth + 1, path.levels[goal.depth], path.levels[goal.depth + 1]
        if level.next == level.candidates_end:
            if goal.found == level.found:  # This branch had no result, so drop the node that led into it.
                goal.size = level.node
            goal.depth -= 1
            continue
        if goal.is_best_first:
            _bring_best_forward(store.candidates[level.next : level.candidates_end], scratch.by_item)
            goal.steps += (level.candidates_end - level.next) // 8
        chosen = store.candidates[level.next]
        if chosen.bound < limits[0] or chosen.count < goal.min_count:
            level.next = level.candidates_end if goal.is_best_first and chosen.bound < limits[0] else level.next + 1
            continue
        needs[0], needs[1] = level.entries_end + chosen.size + 1, level.transactions_end + chosen.last - chosen.first
        needs[2], needs[3] = level.occurrences_end + chosen.size, level.candidates_end + min(chosen.size, chosen.item)
        needs[4] = goal.size + 1
        is_short = needs[0] > len(store.entries) or needs[1] > len(store.transactions) or needs[4] > len(path.nodes)
        if is_short or needs[2] > len(store.occurrences) or needs[3] > len(store.candidates):
            return _FULL
        level.next += 1
        goal.steps += _STEPS_A_NODE
        path.items[goal.depth] = chosen.item

        parent = store if goal.depth else problem.root
        occurrences = parent.occurrences[chosen.first : chosen.last]
        is_wanted, lowest = length >= goal.min_length and chosen.value >= limits[0], -1
        if goal.is_closed:
            is_closed, lowest = _check_closure(problem, parent.transactions, occurrences, path, goal)
            is_wanted &= is_closed
        node = path.nodes[goal.size]
        node.item, node.length, node.count = chosen.item, length, chosen.count if is_wanted else 0
        path.values[goal.size] = chosen.value
        child.node, child.found = goal.size, goal.found
        goal.size, goal.found, goal.depth = goal.size + 1, goal.found + is_wanted, length
        score = chosen.value if goal.is_by_value else chosen.count
        if is_wanted and goal.top and score > path.best[0]:
            if goal.is_by_value:
                replace_least(path.best, score)
                # Another thread may raise it meanwhile and be overwritten. Either threshold is sound.
                if _threshold(path.best[0], limits) > limits[0]:
                    limits[0] = _threshold(path.best[0], limits)
            elif _threshold(chosen.value, limits) >= limits[4]:  # However its sum was rounded, it qualifies.
                replace_least(path.best, score)
                goal.min_count = max(goal.min_count, int(max(path.best[0], 0.0)) + 1)

        child.entries_end, child.occurrences_end = level.entries_end, level.occurrences_end
        child.first = child.transactions_end = level.transactions_end
        child.next = child.candidates_end = level.candidates_end
        if length >= goal.max_length or not chosen.size or lowest >= chosen.item:
            continue
        for occurrence in occurrences:
            old, new = parent.transactions[occurrence.transaction], store.transactions[child.transactions_end]
            new.start, new.value, new.count, new.basket = old.start, old.value, old.count, old.basket
            new.stop = new.end = old.start + occurrence.offset
            while new.end < old.stop and parent.entries[new.end].item == chosen.item:
                new.end += 1
            child.transactions_end += occurrence.offset > 0
        goal.stamp += 1
        for other in conflicts.targets[conflicts.starts[chosen.item] : conflicts.starts[chosen.item + 1]]:
            scratch.dropped[other] = max(scratch.dropped[other], goal.stamp)
        project(parent.entries, store, child, goal, length, limits[0], goal.stamp, scratch)
        while child.next < child.candidates_end and store.candidates[child.next].item < lowest:
            child.next += 1
    return _DONE


@inline
def _bring_best_forward(candidates: Array, spare: Array) -> None:
    best = 0
    for at in range(len(candidates)):
        best = at if candidates[at].bound >= candidates[best].bound else best
    spare[0] = candidates[0]
    candidates[0] = candidates[best]
    candidates[best] = spare[0]
    spare[0].count = 0


@inline
def _check_closure(problem: _Problem, transactions: Array, cover: Array, path: _Path, goal: Any) -> tuple[bool, int]:
    """Whether the path is closed, and the highest item that all its baskets hold and every closed extension needs."""
    (entries, baskets, _, _), (starts, targets) = problem.source, problem.conflicts
    last, is_closed = path.items[goal.depth], True
    goal.stamp += 1
    for item in path.items[: goal.depth + 1]:
        path.marks[item] = goal.stamp
    first = baskets[transactions[cover[0].transaction].basket]
    for at in range(first.stop - 1, first.start - 1, -1):
        item = entries[at].item
        is_witness, may_conflict = path.marks[item] != goal.stamp, False
        for other in targets[starts[item] : starts[item + 1]]:
            is_witness &= path.marks[other] != goal.stamp
            may_conflict |= other < last
        tested = 1
        while is_witness and tested < len(cover):
            basket = baskets[transactions[cover[tested].transaction].basket]
            low, high = basket.start, basket.stop
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if entries[middle].item <= item else (low, middle)
            is_witness, tested = entries[low].item == item, tested + 1
        goal.steps += tested
        if is_witness and not may_conflict:
            return False, item
        is_closed &= not is_witness
    return is_closed, -1
