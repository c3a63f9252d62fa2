"""The search for one rule: a beam search as in CN2 (Clark and Niblett, 1989), whose winner is then polished."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mql.families.prediction_rules.grid import Grid
from mql.families.prediction_rules.model import Terms, covered
from mql.kernels.job import Array, Job
from mql.kernels.prediction_rules.model import PROMISE, PURITY, WORTH, Cuts, Goal
from mql.mining.supervised.conditions import Term, merged

# Each test must raise a rule's worth by this factor, which keeps out those that only fit noise.
_PRICE_OF_A_TEST = 1.02
_MOST_POLISHES = 3


class Scored(NamedTuple):
    score: float
    terms: Terms


class _Branch(NamedTuple):
    promise: float
    terms: Terms
    rows: Array


class Beam:
    """After `search`, `best` is the worthiest rule that meets the goal, and `purest` the one of highest purity."""

    def __init__(
        self, job: Job, grid: Grid, targets: Array, fresh: Array, goal: Goal, qualifies: Callable[[Array], bool]
    ) -> None:
        self._job, self._grid, self._targets, self._fresh, self._goal = job, grid, targets, fresh, goal
        self._qualifies = qualifies
        self.best: Terms | None = None
        self.purest = Scored(-math.inf, ())
        self._least_worth = self._to_beat = 0.0

    def search(self, depth: int, width: int, least_worth: float) -> None:
        """A rule must be worth `least_worth` for each of its tests, and once more for itself."""
        self._least_worth = least_worth
        beam = [_Branch(0.0, (), np.arange(len(self._targets)))]
        for _ in range(depth - 1):
            beam = self._most_promising([child for branch in beam for child in self._narrow(branch, width)], width)
        for branch in beam:
            self._narrow(branch, 0)
        for _ in range(_MOST_POLISHES):
            if not self._polish():
                break

    def _polish(self) -> bool:
        """Drop or replace each test in turn, since an early one was chosen without knowing the later ones."""
        before = self.best
        for term in before or ():
            if self.best and term in self.best:
                others = tuple(other for other in self.best if other != term)
                self._narrow(_Branch(0.0, others, np.flatnonzero(covered(others, self._grid.values))), 0)
        return self.best is not before

    def _most_promising(self, children: list[_Branch], width: int) -> list[_Branch]:
        """Children come with their parent's rows, and only those that are kept get their own."""
        kept: dict[frozenset[Term], _Branch] = {}
        for child in sorted(children, key=lambda child: -child.promise):
            if len(kept) < width and (key := frozenset(merged(child.terms))) not in kept:
                kept[key] = child._replace(rows=self._within(child.rows, child.terms[-1]))
        return list(kept.values())

    def _narrow(self, branch: _Branch, width: int) -> list[_Branch]:
        """Consider the branch as it is and with one more test, and give its most promising children."""
        tallies, order, cuts, worth = self._job.run("searching", lambda: self._find_cuts(branch.rows))

        def leading(merit: int, number: int) -> Iterator[Scored]:
            for at in np.argsort(-cuts.score[merit], kind="stable")[:number].tolist():
                score, last, from_top, with_missing = (array[merit, at].item() for array in cuts)
                if score > -math.inf:
                    term = self._grid.term(tallies, order, at, last, from_top, with_missing)
                    yield Scored(score, (*branch.terms, term))

        if self._would_win(worth, branch.terms):
            self._offer(worth, branch.terms, branch.rows)
        for worth, terms in leading(WORTH, 2):
            if self._would_win(worth, terms):
                self._offer(worth, terms, self._within(branch.rows, terms[-1]))
        self.purest = max([self.purest, *leading(PURITY, 1)], key=lambda rule: rule.score)
        return [_Branch(branch.promise + gain, terms, branch.rows) for gain, terms in leading(PROMISE, width)]

    def _would_win(self, worth: float, terms: Terms) -> bool:
        return worth > self._least_worth * (1 + len(terms)) and _priced(worth, terms) > self._to_beat

    def _offer(self, worth: float, terms: Terms, rows: Array) -> None:
        if self._qualifies(rows):
            self.best, self._to_beat = terms, _priced(worth, terms)

    def _within(self, rows: Array, term: Term) -> Array:
        return rows[term.holds(self._grid.values[term.attribute][rows])]

    def _find_cuts(self, rows: Array) -> tuple[Array, Array, Cuts, float]:
        from mql.kernels.prediction_rules.cuts import find_cuts, tally

        grid, shape = self._grid, (3, len(self._grid.values))
        # Sums of squares lose least when they are measured from among the values.
        centre = self._targets[rows[0]] if self._goal.is_regression else 0.0
        tallies = np.zeros((grid.starts[-1], 6))
        tally(grid.bins, self._targets, self._fresh, rows, centre, tallies, self._job.cancelled)
        order, whole = grid.order(tallies), tallies[: grid.starts[1]].sum(axis=0)
        cuts = Cuts(np.full(shape, -np.inf), np.zeros(shape, np.int64), np.zeros(shape, bool), np.zeros(shape, bool))
        return tallies, order, cuts, find_cuts(self._goal, tallies, grid.starts, order, whole, np.empty(6), cuts)


def _priced(worth: float, terms: Terms) -> float:
    return worth / _PRICE_OF_A_TEST ** len(terms)
