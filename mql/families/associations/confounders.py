"""FIND CONFOUNDERS: whether a third item, or something else that baskets differ in, explains a rule.

Each other item splits the baskets into two strata, and each term of AMONG into one for each of its values. The p-value
is that of the Cochran-Mantel-Haenszel test over them.
"""

import math
from functools import partial

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.binder.spec import typed
from mql.data.arrow import chained, defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import VARCHAR
from mql.errors import Error
from mql.families.associations.spec import CONFOUNDER_COLUMNS
from mql.families.associations.strata import AmongClause, Strata
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.inputs.baskets.input import BasketInput, given_pattern
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.bounds import owners_of
from mql.kernels.itemsets.groups import MarkedBaskets, Visits, count_by_group, merged_counts
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array, Job
from mql.kernels.mantel_haenszel import moments, p_values
from mql.mining.patterns.batches import PartitionRun, in_runs
from mql.syntax.tree import Command

_EXAMPLE = "FOR ['pencil'] => ['ink']"


class FindConfounders:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        if "rule" not in command.clauses:
            raise Error("the statement has no FOR", f"name the rule, as in {_EXAMPLE}")
        self._context, self._span = context, command.clauses["rule"].span
        source = Source.of(command, options, context)
        self._among = AmongClause(command, source)
        self._input = BasketInput(command, options, source, traits=self._among.traits)
        self._input.marks_own = self._among.has_size
        self._sides = [
            given_pattern(self._input, side, False, _EXAMPLE, may_be_sequence=False).table
            for side in command.parts("rule")
        ]
        own = typed(CONFOUNDER_COLUMNS, item=VARCHAR if self._among.terms else self._input.item_type)
        self.columns = with_partition_keys(self._input.source, own)
        written = " ".join(command.clauses[name].span.text for name in ("rule", "among") if name in command.clauses)
        self._step = context.step("stratify", " ".join(written.split()))
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        data = self._input.read()
        lhs, rhs = map(data.vocabulary.codes_of, self._sides)
        if unknown := next(filter(None, map(data.vocabulary.unknown_in, self._sides)), None):
            self._context.note(unknown)
        elif set(lhs) & set(rhs):
            raise Error("the sides of the rule share an item", "leave it on one side", self._span)
        with self._step.timed():
            if unknown or not len(data.entries):
                rows = self._context.database.no_rows(self.columns)
            elif self._among.terms:
                rows = self._test_terms(data, lhs, rhs)
            else:
                rows = self._test_items(data, lhs, rhs)
        self._step.rows = len(rows)
        return self._result_clauses.apply(rows)

    def _test_items(self, data: BasketDataset, lhs: list[int], rhs: list[int]) -> Rows:
        costs = np.minimum(data.entries, len(data.vocabulary))
        sizes, results = zip(*in_runs(data, "stratifying", partial(_test_run, lhs, rhs), costs), strict=True)
        keys = data.partitions.lead(np.concatenate(sizes).tolist())
        return Rows.of(self.columns, [*keys, *map(chained, zip(*results, strict=True))])

    def _test_terms(self, data: BasketDataset, lhs: list[int], rhs: list[int]) -> Rows:
        """All partitions at once."""
        count, terms = len(data.entries), self._among.terms
        merge, figures = partial(merged_counts, self._context.job.memory_limit), np.empty((3, count, len(terms)))
        for at, term in enumerate(terms):
            strata = Strata.of(data, [term])
            owners, _, *tables = data.fold("stratifying", partial(_count_strata, strata, lhs, rhs), merge).T
            own = np.array(tables, float)
            size, left, right, both, expected, variance = (
                np.bincount(owners, values, count) for values in (*own, *moments(*own[:3]))
            )
            with np.errstate(invalid="ignore"):
                figures[..., at] = both * size / (left * right), both / expected, p_values(both - expected, variance)
        order = np.argsort(np.abs(figures[1] - 1), kind="stable")
        names = from_texts([term.name for term in terms]).take(from_numpy(order.ravel()))
        ordered = (defined(np.take_along_axis(values, order, axis=1).ravel()) for values in figures)
        return Rows.of(self.columns, [*data.partitions.lead([len(terms)] * count), names, *ordered])


def _count_strata(strata: Strata, lhs: list[int], rhs: list[int], job: Job, data: BasketBlock) -> Array:
    """Rows of a partition, a stratum, its baskets, and those with the left, the right and both sides."""
    numbers, places = np.unique(strata.numbers(job, data, np.array(lhs + rhs)), return_inverse=True)
    left, right = data.baskets.holding(lhs), data.baskets.holding(rhs)
    chosen = places, places[left], places[right], places[left & right]
    counts = (np.bincount(some, minlength=len(numbers)) for some in chosen)
    return np.column_stack([numbers // strata.per_partition, numbers, *counts])


def _test_run(lhs: list[int], rhs: list[int], run: PartitionRun) -> tuple[Array, list[pa.Array]]:
    """The number of other items in each partition, and the result's columns for them."""
    data = run.data
    count = partial(_count_sides, lhs, rhs, len(data.vocabulary))
    rows = run.fold("stratifying", count, partial(merged_counts, math.inf))
    is_other = np.append(np.ones(len(data.vocabulary), bool), False)
    is_other[lhs + rhs] = False
    if data.conflicts:
        is_other[data.conflicts.follow(np.array(lhs + rhs))[0]] = False
    wholes, others = np.zeros((4, len(run.sizes))), rows[is_other[rows[:, 1]]].T
    wholes[:, rows[rows[:, 1] < 0, 0]] = rows[rows[:, 1] < 0, 2:].T
    owners, items, counts = others[0], others[1], others[2:]
    size, left, right, both = totals = wholes[:, owners]
    # For each item, how many of all, of the left's and of the right's baskets hold it, and how many do not.
    sizes, lefts, rights = (np.array([counts[at], totals[at] - counts[at]]) for at in range(3))

    with np.errstate(divide="ignore", invalid="ignore"):
        lift = both * size / (left * right)
        divisors = np.maximum(sizes, 1)
        # Over one denominator, so that the ratio is one division.
        scale, expected = divisors.prod(axis=0), (lefts * rights * divisors[::-1]).sum(axis=0)
        adjusted = both * scale / expected
    chances = p_values((both * scale - expected) / scale, moments(sizes, lefts, rights)[1].sum(axis=0))
    order = np.lexsort((np.abs(adjusted - 1), owners))
    names = data.vocabulary.values.take(from_numpy(items[order]))
    figures = (defined(values[order]) for values in (lift, adjusted, chances))
    return np.bincount(owners, minlength=len(run.sizes)), [names, *figures]


def _count_sides(lhs: list[int], rhs: list[int], item_count: int, job: Job, baskets: Baskets, bounds: Array) -> Array:
    """Sorted rows of a partition, an item, its baskets, and those of them with the left, the right and both sides.

    The item -1 stands for all the partition's baskets.
    """
    # A partition has four groups, by the sides that its baskets hold.
    visits = Visits.of(owners_of(bounds) << 2 | baskets.holding(rhs) * np.int8(2) | baskets.holding(lhs))
    groups, items, counts, _ = count_by_group(job, MarkedBaskets.of(baskets), visits, np.ones(item_count, bool)).T
    keys, places = np.unique((groups >> 2) * (item_count + 1) + items + 1, return_inverse=True)
    by_sides = np.zeros((4, len(keys)), np.int64)
    by_sides[groups & 3, places] = counts
    _, left, right, both = by_sides
    owners, codes = np.divmod(keys, item_count + 1)
    return np.column_stack([owners, codes - 1, by_sides.sum(axis=0), left + both, right + both, both])
