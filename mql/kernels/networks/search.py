"""The structure of best score, found as an order of the variables.

Given an order, each variable takes its best family among those before it, so no cycle can arise. For a few variables
the best order is found by dynamic programming, which is in `exact.py`. For more it is an iterated
local search among orders (after Teyssier and Koller, 2005). Moving one variable may turn many edges at once, which
gets past optima that trap a search by single edges.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array, Job
from mql.kernels.networks.exact import exact_search
from mql.kernels.networks.model import MOST_EXACT, Knowledge, Structure, VariableSet, structure_of, with_ancestors
from mql.kernels.networks.scores import Scorer

# Local search tries every family of up to three among a variable's closest, and grows others from those it chose.
_CLOSEST, _AT_ONCE = 8, 3
_CHAINS, _RESTARTS, _MOVES_PER_RESTART = 4, 25, 6


class Choices(NamedTuple):
    """Variable v has the families from `starts[v]` up to `starts[v + 1]`, best first."""

    starts: Array
    scores: Array
    # Family f is `members[bounds[f]:bounds[f + 1]]`.
    bounds: Array
    members: Array

    @staticmethod
    def of(ranked: Sequence[dict[VariableSet, float]]) -> "Choices":
        families = [family for own in ranked for family in own]
        return Choices(
            np.cumsum([0, *map(len, ranked)]),
            np.array([score for own in ranked for score in own.values()]),
            np.cumsum([0, *map(len, families)]),
            np.array([member for family in families for member in family], np.int64),
        )


class Candidates:
    """The families that have been scored, for each variable."""

    def __init__(self, scorer: Scorer, knowledge: Knowledge) -> None:
        self._scorer, self._knowledge = scorer, knowledge
        self.variables = range(len(scorer.cases.sizes))
        self.required = structure_of(knowledge.required, len(self.variables))
        self._scores: list[dict[VariableSet, float]] = [{} for _ in self.variables]

    def optional(self, child: int) -> list[int]:
        """The parents that the child may have, and need not."""
        settled = {child, *self.required[child]}
        return [v for v in self.variables if v not in settled and (v, child) not in self._knowledge.forbidden]

    def offer(self, proposals: Iterable[Iterable[Iterable[int]]]) -> bool:
        """Score each variable's proposed families, with its required parents added. Whether any was new."""
        new: list[tuple[int, VariableSet]] = []
        for child, proposed in enumerate(proposals):
            allowed = set(self.optional(child))
            families = {tuple(sorted([*allowed.intersection(one), *self.required[child]])) for one in proposed}
            unscored = families.difference(self._scores[child])
            new += [(child, family) for family in unscored if len(family) <= self._knowledge.most_parents]
        for (child, family), score in zip(new, self._scorer.scores(new), strict=True):
            self._scores[child][family] = score
        return bool(new)

    def ranked(self) -> list[dict[VariableSet, float]]:
        """Best first, without those that score no more than a part of them, and so would never be chosen."""
        ranked = []
        for scores in self._scores:
            kept: dict[VariableSet, float] = {}
            for _, _, family in sorted((-score, len(family), family) for family, score in scores.items()):
                if not any(map(set(family).issuperset, kept)):
                    kept[family] = scores[family]
            ranked.append(kept)
        return ranked


def best_structure(scorer: Scorer, knowledge: Knowledge, seed: int) -> Structure:
    search = exact_search if len(scorer.cases.sizes) <= MOST_EXACT else partial(local_search, seed=seed)
    return search(scorer, knowledge)


def local_search(scorer: Scorer, knowledge: Knowledge, seed: int) -> Structure:
    """Search the orders, score the families near what that finds, and repeat until there are no new ones."""
    candidates = Candidates(scorer, knowledge)
    variables, job = candidates.variables, scorer.job
    closest = [_closest(scorer, child, candidates.optional(child)) for child in variables]
    proposals = [list(_subsets(near, _AT_ONCE)) for near in closest]
    order, parents, rounds = with_ancestors(candidates.required, variables), candidates.required, 0
    while candidates.offer(proposals):
        ranked, rounds = candidates.ranked(), rounds + 1
        search = partial(_iterated_climb, job, Choices.of(ranked), candidates.required, order)
        chains = job.map("searching structures", search, [(seed, rounds, chain) for chain in range(_CHAINS)])
        _, order = max(chains, key=lambda chain: chain[0])
        parents = _structure(ranked, order)
        proposals = [list(_nearby(parents, child, closest[child])) for child in variables]
    return parents


def _closest(scorer: Scorer, child: int, others: Sequence[int]) -> list[int]:
    scores = scorer.scores((child, (other,)) for other in others)
    return [others[at] for at in np.argsort(np.negative(scores), kind="stable")[:_CLOSEST]]


def _nearby(parents: Structure, child: int, closest: Sequence[int]) -> Iterator[VariableSet]:
    """The child's family with a parent more, fewer or swapped, and those that turning its edges would call for."""
    own = parents[child]
    yield from ((*own, other) for other in range(len(parents)))
    for rest in combinations(own, len(own) - 1) if own else ():
        yield rest
        yield from ((*rest, other) for other in closest)
    for other, family in enumerate(parents):
        if child in family:
            yield from _subsets([other, *own, *(spouse for spouse in family if spouse != child)], _AT_ONCE)


def _iterated_climb(
    job: Job, choices: Choices, required: Structure, order: list[int], seed: Sequence[int]
) -> tuple[float, list[int]]:
    """Climb, then again and again displace a few variables and climb from there."""
    random, best, start = np.random.default_rng(seed), -math.inf, order
    for _ in range(_RESTARTS):
        climbed = np.array(start)
        score = climb(choices, climbed, np.argsort(climbed), np.empty(len(order)), job.cancelled)
        if score > best:
            best, order = score, climbed.tolist()
        perturbed = list(order)
        for origin, place in random.integers(len(order), size=(_MOVES_PER_RESTART, 2)).tolist():
            perturbed.insert(place, perturbed.pop(origin))
        start = with_ancestors(required, perturbed)
    return best, order


def _structure(ranked: Sequence[Iterable[VariableSet]], order: Sequence[int]) -> Structure:
    return [next(filter(set(order[: order.index(child)]).issuperset, own)) for child, own in enumerate(ranked)]


def _subsets(variables: Sequence[int], most: int) -> Iterator[VariableSet]:
    return (subset for size in range(most + 1) for subset in combinations(variables, size))


@kernel
def climb(choices: Choices, order: Array, places: Array, held: Array, cancelled: Array) -> float:
    """Move each variable to its best place until none moves, and give the score. `places` is the order's inverse."""
    total, improved = _rescore(choices, places, held), True
    while improved and not cancelled[0]:
        improved = False
        for variable in range(len(order)):
            origin = places[variable]
            best_gain, best_place = 0.0, origin
            for step in (-1, 1):
                others = 0.0
                while 0 <= places[variable] + step < len(order):
                    passed = order[places[variable] + step]
                    _move(order, places, variable, places[passed])
                    others += _best(choices, places, passed) - held[passed]
                    gain = others + _best(choices, places, variable) - held[variable]
                    if gain == -math.inf:  # It has passed the other end of a required edge.
                        break
                    if gain > best_gain:
                        best_gain, best_place = gain, places[variable]
                _move(order, places, variable, origin)
            _move(order, places, variable, best_place)
            if best_place != origin:
                reached = _rescore(choices, places, held)
                improved |= reached > total
                total = reached
    return total


@helper
def _rescore(choices: Choices, places: Array, held: Array) -> float:
    total = 0.0
    for variable in range(len(held)):
        held[variable] = _best(choices, places, variable)
        total += held[variable]
    return total


@helper
def _best(choices: Choices, places: Array, variable: int) -> float:
    for family in range(choices.starts[variable], choices.starts[variable + 1]):
        at, end = choices.bounds[family], choices.bounds[family + 1]
        while at < end and places[choices.members[at]] < places[variable]:
            at += 1
        if at == end:
            return choices.scores[family]
    return -math.inf


@helper
def _move(order: Array, places: Array, variable: int, place: int) -> None:
    step = 1 if place > places[variable] else -1
    for at in range(places[variable], place, step):
        order[at] = order[at + step]
        places[order[at]] = at
    order[place], places[variable] = variable, place
