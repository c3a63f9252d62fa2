"""Local search among orders of the variables.

Given an order, each variable takes its best family among those before it, so no cycle can arise. Moving one variable
may turn many edges at once, which gets past optima that trap a search by single edges.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.jit import helper, kernel
from mql.kernels.job import Array
from mql.kernels.networks.model import Family


class Choices(NamedTuple):
    """Variable v has the families from `starts[v]` up to `starts[v + 1]`, best first."""

    starts: Array
    scores: Array
    # Family f is `members[bounds[f]:bounds[f + 1]]`.
    bounds: Array
    members: Array

    @staticmethod
    def of(ranked: Sequence[dict[Family, float]]) -> "Choices":
        families = [family for own in ranked for family in own]
        return Choices(
            np.cumsum([0, *map(len, ranked)]),
            np.array([score for own in ranked for score in own.values()]),
            np.cumsum([0, *map(len, families)]),
            np.array([member for family in families for member in family], np.int64),
        )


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
