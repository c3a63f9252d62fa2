"""FIND CONFOUNDERS: whether a third item explains a rule.

Each other item splits the baskets into two strata. The p-value is that of the Cochran-Mantel-Haenszel test over them.
"""

import math
from functools import partial
from operator import add

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.binder.spec import typed
from mql.data.arrow import defined, from_numpy
from mql.data.rows import Rows
from mql.errors import Error
from mql.families.associations.spec import CONFOUNDER_COLUMNS
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.inputs.baskets.input import BasketInput, given_pattern
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array, Job
from mql.syntax.tree import Command

_EXAMPLE = "FOR ['pencil'] => ['ink']"


class FindConfounders:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        if "rule" not in command.clauses:
            raise Error("the statement has no FOR", f"name the rule, as in {_EXAMPLE}")
        self._context, self._span = context, command.clauses["rule"].span
        self._input = BasketInput(command, options, Source.of(command, options, context))
        self._sides = [given_pattern(self._input, side, False, _EXAMPLE).table for side in command.parts("rule")]
        own = typed(CONFOUNDER_COLUMNS, item=self._input.item_type)
        self.columns = with_partition_keys(self._input.source, own)
        self._step = context.step("stratify", " ".join(self._span.text.split()))
        self._result_clauses = ResultClauses(command, context, self.columns)
        self._result_clauses.explain()

    def run(self) -> Rows:
        data = self._input.read()
        lhs, rhs = map(data.vocabulary.codes_of, self._sides)
        parts = data.split()
        if unknown := next(filter(None, map(data.vocabulary.unknown_in, self._sides)), None):
            self._context.note(unknown)
            parts = []
        elif set(lhs) & set(rhs):
            raise Error("the sides of the rule share an item", "leave it on one side", self._span)
        with self._step.timed():
            results = data.blocks.each("stratifying", lambda part: self._test(part, lhs, rhs), parts)
        rows = data.partitions.gather(self._input.source, self.columns, results)
        self._step.rows = len(rows)
        return self._result_clauses.apply(rows)

    def _test(self, data: BasketDataset, lhs: list[int], rhs: list[int]) -> list[pa.Array]:
        counts = data.fold("stratifying", partial(_count_sides, lhs, rhs), add).astype(float)
        _, left, right, both = totals = counts[:, -1]
        # For each item, how many of all, of the left's and of the right's baskets hold it, and how many do not.
        sizes, lefts, rights = (np.array([counts[at, :-1], totals[at] - counts[at, :-1]]) for at in range(3))
        others = sizes[0] > 0
        others[lhs + rhs] = False
        if data.conflicts:
            others[data.conflicts.follow(np.array(lhs + rhs))[0]] = False
        sizes, lefts, rights = sizes[:, others], lefts[:, others], rights[:, others]

        with np.errstate(divide="ignore", invalid="ignore"):
            lift = np.full(len(sizes[0]), both * data.size / (left * right))
            divisors = np.maximum(sizes, 1)
            # Over one denominator, so that the ratio is one division.
            scale, expected = divisors.prod(axis=0), (lefts * rights * divisors[::-1]).sum(axis=0)
            adjusted = both * scale / expected
            variance = (
                lefts * (sizes - lefts) * rights * (sizes - rights) / (divisors**2 * np.maximum(sizes - 1, 1))
            ).sum(axis=0)
            deviations = np.where(variance > 0, np.abs(both * scale - expected) / scale / np.sqrt(2 * variance), np.nan)
        order = np.argsort(np.abs(adjusted - 1), kind="stable")
        p_values = np.vectorize(math.erfc, otypes=[float])(np.nan_to_num(deviations)) + 0 * deviations
        items = data.vocabulary.values.take(from_numpy(np.flatnonzero(others)[order]))
        return [items, *(defined(figures[order]) for figures in (lift, adjusted, p_values))]


def _count_sides(lhs: list[int], rhs: list[int], job: Job, data: BasketBlock) -> Array:
    """For all baskets, and those with the left, the right and both sides: each item's count, then their number."""
    chosen = (data.having(items) for items in ([], lhs, rhs, lhs + rhs))
    return np.array([np.append(some.count_items(job).counts, some.size) for some in chosen])
