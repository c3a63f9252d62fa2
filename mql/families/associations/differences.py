"""MINE [ALL] DIFFERENCES: the itemsets that set some baskets apart from the others (contrast sets)."""

import math
import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.result_clauses import ResultClauses
from mql.binder.spec import typed
from mql.data.arrow import from_numpy, whole
from mql.data.query import Query
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column
from mql.errors import Error
from mql.families.associations.spec import DIFFERENCE_COLUMNS
from mql.inputs.baskets.amounts import MeasureClause
from mql.inputs.baskets.dataset import BasketDataset
from mql.inputs.baskets.input import BasketInput, Trait
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.mining.patterns.batches import without
from mql.mining.patterns.constraints import Constraints
from mql.mining.patterns.miner import first_patterns
from mql.mining.patterns.partitioned import PartitionedSearch, PatternArrays
from mql.mining.patterns.small_partitions import JoinedPartitions
from mql.syntax.tree import Command
from mql.wording import counted

if TYPE_CHECKING:
    from mql.families.associations.difference_search import Contrasts, DifferenceSearch, Survey
    from mql.kernels.itemsets.differences import WantedDifferences

_NOUN = "differences"
_FORMS = "write WITH SUPPORT 1% for all patterns above a threshold, or LIMIT 20 for the 20 largest differences"
# The orders that a top-k search can give, without their spaces, and the direction of each.
_DIRECTIONS = {"abs(difference)desc": 0, "differencedesc": 1, "difference": -1, "differenceasc": -1}
_RANKINGS = {0: "absolute difference", 1: "rise", -1: "fall"}
# Amounts that are not whole are rounded at this digit of their total, so that all sums of them are exact.
_DIGITS = 15


class MineDifferences:
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        if "condition" not in command.clauses:
            raise Error("the statement has no FOR", "say which baskets to set apart, as in FOR country = 'France'")
        self._command, self._context, self._support = command, context, options["SUPPORT"]
        source = Source.of(command, options, context)
        condition = _condition(command, source)
        self._condition = " ".join(condition.written.span.text.split())
        self._amounts = amounts = MeasureClause.of(command, source)
        self._input = BasketInput(command, options, source, amounts.carried if amounts else None, traits=[condition])
        kind = amounts.type if amounts else DOUBLE
        own = typed(DIFFERENCE_COLUMNS, items=self._input.item_type.list_of(), difference=kind)
        if amounts:
            own += [Column("value", amounts.type), Column("other_value", amounts.type)]
        self.columns = with_partition_keys(source, own)
        self._is_partitioned = bool(source.partition.columns)

        self._clauses = clauses = ResultClauses(command, context, self.columns)
        constraints = Constraints(context, clauses.having, self._input.item_type, ["items"], ())
        self._items = constraints.sides["items"]
        # Joined partitions have codes of their own, and so obey only the lengths.
        if constraints.complete and not (self._is_partitioned and (self._items.holds or self._items.lacks)):
            clauses.having = None
        self._direction = self._top_direction()
        top = [] if self._direction is None else [f"the top {clauses.wanted} by {_RANKINGS[self._direction]}"]
        if pushed := constraints.pushed + top:
            context.step("pushed down", "; ".join(pushed))
        which = "all differences" if "all" in command.clauses else "differences above those of all subsets,"
        support = f" with SUPPORT {self._support}" if self._support else ""
        self._step = context.step(
            "search", f"{which} for {self._condition}{support}, depth first", method="depth first"
        )
        clauses.explain()

    def _top_direction(self) -> int | None:
        """None unless only the first rows are to be searched for."""
        terms = self._command.parts("order_by")
        first = re.sub(r'[\s"]|nulls\s+\w+$', "", terms[0].span.text.lower()) if terms else ""
        direction = _DIRECTIONS.get(first) if terms else 0
        if self._support:
            can_rank = self._clauses.limit is not None and not (self._is_partitioned or self._clauses.having)
            return direction if can_rank else None
        if self._is_partitioned:
            raise Error("PARTITION BY needs a SUPPORT", "add one, as in WITH SUPPORT 1%")
        if self._clauses.limit is None:
            raise Error("the statement needs a SUPPORT or a LIMIT", _FORMS)
        if direction is None:
            hint = "begin ORDER BY with abs(difference) DESC, difference DESC or difference; or add WITH SUPPORT 1%"
            raise Error("without SUPPORT, the patterns can be ranked only by difference", hint, terms[0].span)
        return direction

    def run(self) -> Rows:
        job, longest = self._context.job, self._items.max_length
        ways = ["a higher SUPPORT" if self._support else "a SUPPORT, such as 5%"]
        ways += [f"HAVING len(items) <= {min(longest - 1, 2)}"] if longest > 1 else []
        usual, job.ways_out = job.ways_out, f"ask for less: {', or '.join(reversed(ways))}"
        try:
            data = self._input.read()
            rows, why_empty = self._mine(data)
        finally:
            job.ways_out = usual
        if not len(rows):
            self._context.note(f"no {_NOUN} qualify: {why_empty}")
        return self._clauses.arrange(rows)

    def _mine(self, data: BasketDataset) -> tuple[Rows, str]:
        """The rows that pass HAVING, and what to say if there are none."""
        from mql.families.associations.difference_search import Survey, Top

        nothing = self._context.database.no_rows(self.columns)
        if not data.size:
            return nothing, "there are no baskets"
        survey = Survey.of(data)
        if obstacle := self._review_sides(survey.sizes) or self._items.obstacle(data.vocabulary):
            return nothing, obstacle
        self._scale = self._scale_of(survey)
        if self._is_partitioned:
            return self._clauses.filter(self._mine_partitions(data, survey.sizes)), "no partition has any"
        with self._step.timed():
            search = self._search_of(data)

        def find(number: int, _: int = 1) -> Rows:
            with self._step.timed():
                top = Top(number, self._direction or 0, with_ties=len(self._clauses.order_terms()) > 1)
                found = search.top(self._wanted(), top) if number else search.find(self._wanted())
                rows = self._decoded(data, [], self._arrays(search, found))
            self._step.rows = len(rows)
            return rows

        if self._direction is None:
            rows = self._clauses.filter(find(0))
        else:
            rows = first_patterns(self._context.job, self._clauses, find, _NOUN, "difference")
        return rows, "" if len(rows) else self._nearest_miss(search)

    def _review_sides(self, sizes: Array) -> str:
        """Notes what is left out. Returns why nothing can be compared, if so."""
        holding, others, unknown = sizes.sum(axis=0).tolist()
        self._step.detail += f", {counted(holding, 'basket')} against {others:,}"
        if unknown:
            self._context.warn(f"left out {counted(unknown, 'basket')} for which {self._condition} is NULL")
        if not holding:
            return f"{self._condition} holds for no basket"
        if not others:
            return f"{self._condition} holds for every basket, so there are no others to compare with"
        if lopsided := int((sizes[:, :2] == 0).any(axis=1).sum()):
            where = f"in which {self._condition} holds for every basket or for none"
            self._context.warn(f"left out {counted(lopsided, 'partition')} {where}")
        return ""

    def _scale_of(self, survey: "Survey") -> float:
        """The power of ten that makes whole numbers of the amounts, with a total that a double holds exactly."""
        if not (self._amounts and survey.total):
            return 0.0
        span, total = self._command.clauses["measure"].span, float(survey.total.totals()[0, 0])
        if math.isinf(survey.highest) or math.isinf(total):
            raise Error("MEASURE is infinite, or its sum is", "leave those rows out with WHERE", span, code="bad_value")
        is_whole = self._amounts.type == BIGINT
        if not total or ((is_whole or self._amounts.unit > 1) and total < 2**53):
            return 1.0
        if is_whole:
            raise Error(
                "a sum of MEASURE is too large to be exact", "write MEASURE (...)::DOUBLE", span, code="bad_value"
            )
        scale: float = 10.0 ** min(_DIGITS - math.ceil(math.log10(total)), 300)
        if survey.lowest * scale <= 0.5:
            self._context.warn(f"amounts below {0.5 / scale / self._amounts.unit:.0g} count as 0 beside the others")
        return scale

    def _mine_partitions(self, data: BasketDataset, sizes: Array) -> Rows:
        miner = without(self, "_context", "_input", "_clauses", "_step")

        def mine(search: "DifferenceSearch") -> PatternArrays:
            return miner._arrays(search, search.find(miner._wanted()))

        with self._step.timed():
            arrays, owners = PartitionedSearch(data, _NOUN, 1).search(
                np.ones(len(sizes), np.int64),
                lambda part, _: mine(miner._search_of(part)),
                lambda joined, _: mine(miner._joined_search(joined, sizes)),
            )
        self._step.rows, self._step.detail = len(owners), f"{self._step.detail}, in {counted(len(sizes), 'partition')}"
        if not len(owners):
            return self._context.database.no_rows(self.columns)
        return self._decoded(data, data.partitions.keys.table.take(from_numpy(owners)).columns, arrays)

    def _search_of(self, data: BasketDataset) -> "DifferenceSearch":
        from mql.families.associations.difference_search import DifferenceSearch

        search = DifferenceSearch.of(data.workspace.job, data, self._support, self._scale)
        required, excluded = self._items.required(data.vocabulary), self._items.excluded(data.vocabulary)
        return replace(search, required=required, excluded=excluded)

    def _joined_search(self, joined: JoinedPartitions, sizes: Array) -> "DifferenceSearch":
        from mql.families.associations.difference_search import DifferenceSearch

        own_sizes = sizes[joined.partitions, :2]
        return DifferenceSearch.of(joined.data.workspace.job, joined.data, self._support, self._scale, own_sizes)

    def _wanted(self) -> "WantedDifferences":
        from mql.kernels.itemsets.differences import WantedDifferences

        return WantedDifferences("all" in self._command.clauses, self._items.min_length, self._items.max_length)

    def _arrays(self, search: "DifferenceSearch", found: "Contrasts") -> PatternArrays:
        shares, sums = search.columns(found)
        *counts, difference, ratio = map(from_numpy, shares)
        values = []
        if self._amounts:
            *values, difference = (self._amounts.column(own / self._scale) for own in sums)
        return [found.items, *counts, difference, ratio, *values]

    def _decoded(self, data: BasketDataset, keys: PatternArrays, arrays: PatternArrays) -> Rows:
        return Rows.of(self.columns, [*keys, data.vocabulary.decode(self._context.job, whole(arrays[0])), *arrays[1:]])

    def _nearest_miss(self, search: "DifferenceSearch") -> str:
        if not search.counts.any():
            return "the baskets are all empty"
        if not search.has_frequent_items:
            shares = search.counts / search.sizes
            item, side = np.unravel_index(shares.argmax(), shares.shape)
            reach = f"{search.counts[item, side]:,} of a side's {counted(int(search.sizes[item, side]), 'basket')}"
            return (
                f"the commonest item, {search.data.vocabulary.show([item])}, is in {reach} (support {shares.max():.3g})"
            )
        if "all" in self._command.clauses:
            return "none meets HAVING"
        return "none that meets HAVING differs more than its subsets do; MINE ALL DIFFERENCES drops that test"


def _condition(command: Command, source: Source) -> Trait:
    """Each basket's side: 0 where the condition holds, 1 where it does not, and 2 where it is NULL."""
    (written,) = command.parts("condition")
    selection = source.selection([written.without_alias()])
    if len(selection.columns) > 1:
        raise Error("FOR takes one condition", "join them with AND or OR", written.span)
    if (kind := selection.columns[0].type).id != "boolean":
        example = "= 1" if kind.is_number else ">= DATE '2026-01-01'" if kind.is_dated else "= 'yes'"
        hint = f"compare it with something, as in FOR {written.without_alias().span.text} {example}"
        raise Error(f"FOR takes a condition, and this is {'text' if kind.is_text else kind.sql}", hint, written.span)
    return Trait(written, Query("coalesce((NOT (", selection.sql, "))::TINYINT, 2::TINYINT)"))
