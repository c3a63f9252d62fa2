"""Choosing a method. The cheapest reasons against pruning are looked for first, and then a sample tells if it pays.

A wrong guess costs time, but never changes the result.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mql.data.arrow import to_numpy
from mql.data.parse_trees import walk
from mql.data.plans import is_random, most_rows, operators
from mql.data.query import joined
from mql.data.scopes import function_name
from mql.families.iceberg.apriori import Apriori, Bound, find_bound
from mql.families.iceberg.buc import Buc
from mql.families.iceberg.grouping import COMMON_AGGREGATES, GroupBy
from mql.families.iceberg.select import CannotPruneError, PlainSelect, Unpruned
from mql.families.iceberg.two_phase import TwoPhase
from mql.kernels.iceberg.model import Threshold
from mql.kernels.job import Array, Job
from mql.wording import counted

# With fewer rows than this, counted once for each grouping set, the SELECT is over before a sample could repay itself.
_LEAST_WORK = 4_000_000
# From so many grouping sets on, a look at the rows is cheap beside the SELECT even if they come from a join.
_MANY_SETS = 16
_BYTES_A_VALUE = 32
# What DuckDB cannot spill: a hash table for each grouping set and thread, and at worst the aggregates of each group.
_BYTES_A_TABLE, _BYTES_A_GROUP = 5 << 19, 512
_STREAMING = re.compile(r"projection|filter|.*scan|read.parquet", re.I)
_BY_ORDER = re.compile(r"limit|top.n|window", re.I)

_SAMPLE_ROWS = 2048
_SAMPLE_SETS = 24
# Costs are in nanoseconds a row, as measured on two cores. Only their ratios matter.
# DuckDB's GROUP BY costs little but for its groups, and they cost more where there are several grouping sets.
_SCAN, _SET, _GROUP, _GROUP_AMONG_SETS = 6, 0.4, 45, 110
_SEMI_JOIN = 6
# The bottom-up method: for each key, and for each cell that a row is in. Aggregates add to both.
_READ_KEY, _SPLIT, _READ_ARGUMENTS, _AGGREGATE = 15, 2, 30, 8
# The estimates are rough, so a method must promise to save this share.
_MARGIN = 0.25


def choose(plain: PlainSelect, method: str | None) -> Apriori | Buc | TwoPhase:
    """Two phases serve anywhere. Pruning needs counts over all the rows."""
    prune: Callable[[], Apriori | Buc | TwoPhase] = partial(_pruning, plain, method)
    return plain.source.placement.shortcut(prune, partial(TwoPhase, plain))


def _pruning(plain: PlainSelect, method: str | None) -> Apriori | Buc:
    """A method that USING names is taken whether it pays or not, but only where it is sound."""
    if method == "PLAIN":
        raise CannotPruneError("USING PLAIN asks for none")
    grouping = GroupBy(plain)
    bound = find_bound(grouping, plain.context.database)
    plain.context.step("bound", str(bound))
    if not grouping.keys:
        raise CannotPruneError("there is only one group")
    if method is None:
        return _cheapest(plain, grouping, bound)
    grouping.refuse_volatile()
    return Buc(plain, grouping, bound) if method == "BUC" else _apriori(plain, grouping, bound, _common_keys(grouping))


def without_pruning(plain: PlainSelect, method: str | None, reason: str) -> TwoPhase | Unpruned:
    """Two phases are for rows that do not fit, where DuckDB's own GROUP BY could not spill."""
    with suppress(CannotPruneError):
        if method != "PLAIN" and _may_exhaust_memory(plain):
            two_phase = TwoPhase(plain)
            if not plain.source.placement.fits(two_phase.rows, growth=two_phase.growth):
                return two_phase
    return Unpruned(plain, reason)


def _may_exhaust_memory(plain: PlainSelect) -> bool:
    select, job = plain.tree, plain.context.job
    sets, clauses = max(len(select["group_sets"]), 1), [select[name] for name in ("select_list", "having", "modifiers")]
    calls = [part for part in walk(clauses) if function_name(part) and not part["is_operator"]]
    is_simple = all(function_name(call) in COMMON_AGGREGATES and not call["distinct"] for call in calls)
    if is_simple and sets * job.threads * _BYTES_A_TABLE < job.memory_limit:
        return False
    return most_rows(plain.context.database, plain.rows("true")) * sets * _BYTES_A_GROUP >= job.memory_limit


def _cheapest(plain: PlainSelect, grouping: GroupBy, bound: Bound) -> Apriori | Buc:
    context, sets = plain.context, len(grouping.sets)
    if len(grouping.keys) == 1:
        raise CannotPruneError("it cannot pay with a single key")
    if sets < _MANY_SETS and not all(_STREAMING.fullmatch(step["name"]) for step in _source_plan(plain)):
        raise CannotPruneError("it would not pay to compute the source twice")
    ((rows,),) = context.database.fetch(plain.rows("count(*)"))
    if rows * sets < _LEAST_WORK:
        raise CannotPruneError(f"it would not pay for {counted(rows, 'row')}")
    costs = CostModel(plain, grouping, bound, rows)
    clauses = [grouping.select[clause] for clause in ("select_list", "having")]
    has_aggregates = any(
        function_name(part) not in ("", "count_star") and not part["is_operator"] for part in walk(clauses)
    )
    if costs.favours_bottom_up(has_aggregates) and _fits_in_memory(rows, len(grouping.keys), context.job):
        grouping.refuse_volatile()
        return Buc(plain, grouping, bound)
    if (key := costs.key_to_prune_by(_common_keys(grouping))) is None:
        raise CannotPruneError("a sample shows that it would not pay")
    grouping.refuse_volatile()
    return _apriori(plain, grouping, bound, [key])


def _apriori(plain: PlainSelect, grouping: GroupBy, bound: Bound, keys: list[int]) -> Apriori:
    if not keys:
        raise CannotPruneError("no key is in every grouping set")
    if is_random(plan := _source_plan(plain)) or any(_BY_ORDER.search(step["name"]) for step in plan):
        raise CannotPruneError("the source may give other rows when it is read again")
    return Apriori(plain, [grouping.sql(grouping.keys[key]) for key in keys], bound)


def _fits_in_memory(rows: int, keys: int, job: Job) -> bool:
    return rows < 2**31 and rows * keys * _BYTES_A_VALUE < job.memory_limit


def _common_keys(grouping: GroupBy) -> list[int]:
    return [key for key in range(len(grouping.keys)) if all(key in keys for keys in grouping.sets)]


def _source_plan(plain: PlainSelect) -> list[dict[str, Any]]:
    return operators(plain.context.database, plain.rows("*"))


class SetShares(NamedTuple):
    """A grouping set's number of groups, and the rows in those that meet the bound, as shares of all rows."""

    groups: float
    qualifying: float


class CostModel:
    """Estimates from a small sample whether a method would pay."""

    def __init__(self, plain: PlainSelect, grouping: GroupBy, bound: Bound, rows: int) -> None:
        self._sets, names = grouping.sets, [f"k{at}" for at in range(len(grouping.keys))]
        read = plain.rows(joined([grouping.sql(*grouping.keys), bound.weight or "0::DOUBLE"]))
        hashes = ", ".join(f"hash({name})" for name in names)
        *keys, weights = plain.context.database.run(
            f"SELECT {hashes}, weight FROM (",
            read,
            f") AS rows({', '.join(names)}, weight) USING SAMPLE reservoir({_SAMPLE_ROWS} ROWS) REPEATABLE (0)",
        ).table.columns
        self._hashes = [to_numpy(key) for key in keys]
        self._threshold = Threshold(bound.rows, bound.least_weight, to_numpy(weights))
        self._size = len(weights)
        self._scale = rows / max(self._size, 1)
        # A fixed stride would meet the same keys again and again in the sets of a CUBE.
        chosen = np.random.default_rng(0).permutation(len(self._sets))[:_SAMPLE_SETS]
        shares = [self._shares(self._sets[at]) for at in chosen]
        self._mean = SetShares(*np.mean(shares, axis=0))
        self._plain_cost = _grouping_cost(self._mean, len(self._sets))

    def favours_bottom_up(self, has_aggregates: bool) -> bool:
        cells = len(self._sets) * self._mean.qualifying
        cost = _READ_KEY * len(self._hashes) + _SPLIT * cells
        return self._pays(cost + has_aggregates * (_READ_ARGUMENTS + _AGGREGATE * cells))

    def key_to_prune_by(self, keys: Sequence[int]) -> int | None:
        """The key whose qualifying values save the most, if they save enough."""
        costs = {}
        for key in keys:
            shares = self._shares([key])
            costs[key] = _grouping_cost(shares, 1) + _SEMI_JOIN + shares.qualifying * self._plain_cost
        return min((key for key in keys if self._pays(costs[key])), key=costs.__getitem__, default=None)

    def _pays(self, cost: float) -> bool:
        return cost < (1 - _MARGIN) * self._plain_cost

    def _shares(self, keys: Collection[int]) -> SetShares:
        if not self._size:
            return SetShares(0, 1)
        mixed = np.zeros(self._size, np.uint64)
        for key in keys:
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + self._hashes[key]
        _, groups, counts = np.unique(mixed, return_inverse=True, return_counts=True)
        once, twice = (int(np.count_nonzero(counts == times)) for times in (1, 2))
        # A group that is seen once is mostly far smaller than that suggests (Good and Turing).
        shrinkage = min(1, 2 * (twice + 1) / (once + 1))
        scale = np.where(counts == 1, 1 + self._scale * shrinkage, self._scale)
        qualifying = counts[self._threshold.is_met(groups, scale)].sum() / self._size
        return SetShares(self._all_groups(counts, once, shrinkage) / (self._size * self._scale), qualifying)

    def _all_groups(self, counts: Array, once: int, shrinkage: float) -> float:
        """How many groups the whole source has. Those seen once tell how fast new ones turn up."""
        if counts.max() > 4 * (1 + counts.mean()):  # Skewed: the rate falls off as a power of the rows.
            power = max(1 - shrinkage, 0.01)
            return len(counts) + once * (self._scale**power - 1) / power
        return len(counts) + once * -math.expm1(-shrinkage * (self._scale - 1)) / shrinkage


def _grouping_cost(shares: SetShares, sets: int) -> float:
    return _SCAN + sets * (_SET + shares.groups * (_GROUP if sets == 1 else _GROUP_AMONG_SETS))
