"""From single rules to a short list: find the best rule, set its rows aside, and repeat."""

import math
from typing import NamedTuple

import numpy as np

from mql.families.prediction_rules.beam import Beam
from mql.families.prediction_rules.grid import Grid
from mql.families.prediction_rules.model import Rule, Terms, covered, judge
from mql.kernels.job import Array, Job
from mql.kernels.prediction_rules.model import Goal
from mql.mining.supervised.examples import Examples, unit_of

# Each rule after the first must add this share of its class, which bounds their number however many rows there are.
_LEAST_NEW_SHARE = 0.01
# Breaking even lies a little below the threshold, so that a rule which just meets it is still worth having.
_LEEWAY = 0.05


class Demands(NamedTuple):
    least_count: int
    least_confidence: float
    most_rmse: float
    depth: int
    width: int

    def met_by(self, rule: Rule) -> bool:
        is_accurate = rule.accuracy >= self.least_confidence if rule.shares.size else rule.accuracy <= self.most_rmse
        return rule.count >= self.least_count and is_accurate


class Found(NamedTuple):
    rules: list[Rule]
    # The most accurate rule that was seen with enough support, if any has that.
    closest: Rule | None


def find_rules(job: Job, examples: Examples, demands: Demands) -> Found:
    """A rule is judged by itself on all rows, so each class can be covered apart from the others."""
    labels: list[int | None] = [None] if len(examples) >= demands.least_count else []
    if examples.schema.class_count:
        labels = [*np.flatnonzero(np.bincount(examples.targets) >= demands.least_count).tolist()]
    else:  # Sums of doubles depend on their order.
        examples = examples.shuffled(job, 0)
    grid = Grid(job, examples)
    each = job.map("finding rules", lambda label: _cover(job, grid, examples, label, demands), labels)
    closest = min((found.closest for found in each if found.closest), key=Rule.rank, default=None)
    rules = sorted((rule for found in each for rule in found.rules), key=Rule.rank)
    if not rules and closest and demands.met_by(closest):
        rules = [closest]
    return Found(_without_idle(rules, examples), closest)


def _cover(job: Job, grid: Grid, examples: Examples, label: int | None, demands: Demands) -> Found:
    targets, goal = _aim(examples, label, demands)
    size = len(examples) if label is None else int(targets.sum())
    least_new = math.ceil(max(demands.least_count / 2, _LEAST_NEW_SHARE * size))
    # Scraps always hold some rule by chance, so each test of a later one must earn part of what perfect rows would.
    least_gain = -0.08 * goal.break_even if label is None else 0.3 * (1 - goal.break_even)
    fresh, rules = np.ones(len(examples), bool), list[Rule]()

    def judged(terms: Terms) -> Rule:
        return judge(examples, terms, covered(terms, examples.values), label)

    def search(goal: Goal, least_worth: float) -> Beam:
        beam = Beam(job, grid, targets, fresh, goal, lambda rows: demands.met_by(judge(examples, (), rows, label)))
        beam.search(demands.depth, demands.width, least_worth)
        return beam

    beam = search(goal, 0.0)
    closest = min(judged(()), judged(beam.purest.terms), key=Rule.rank)
    while beam.best is not None:
        rules.append(judged(beam.best))
        fresh &= ~covered(beam.best, examples.values)
        beam = search(goal._replace(least_fresh=least_new), least_new * least_gain)
    return Found(rules, closest)


def _aim(examples: Examples, label: int | None, demands: Demands) -> tuple[Array, Goal]:
    """The targets and the goal as the kernels take them. A rule is worth nothing unless it beats having no tests."""
    if label is not None:
        targets = (examples.targets == label).astype(np.float64)
        break_even = max((1 - _LEEWAY) * demands.least_confidence, float(targets.mean()))
        return targets, Goal(False, demands.least_count, 1, demands.least_confidence, break_even)
    unit = unit_of(examples.targets)
    targets = examples.targets / unit
    # The targets are now within 2 of 0, so no error can be larger.
    allowed, variance = min(demands.most_rmse / unit, 2.0) ** 2, float(targets.var())
    # Even RMSE 0 must leave a perfect rule some worth.
    break_even = max(min((1 + _LEEWAY) * allowed, variance), 1e-18 * variance, 1e-300)
    return targets, Goal(True, demands.least_count, 1, -allowed, -break_even)


def _without_idle(rules: list[Rule], examples: Examples) -> list[Rule]:
    """Leave out each rule that is not the first to match any row that it gets right."""
    kept, fresh = [], np.ones(len(examples), bool)
    for rule in rules:
        rows = covered(rule.terms, examples.values) & fresh
        if np.any(examples.targets[rows] == rule.prediction) if rule.shares.size else rows.any():
            kept.append(rule)
            fresh &= ~rows
    return kept
