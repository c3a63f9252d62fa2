"""MINE [CLOSED | MAXIMAL] ITEMSETS, what MINE RULES shares with it, and FIND BASKETS."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.operator import Step
from mql.binder.options import Options
from mql.binder.spec import typed
from mql.data.arrow import from_numpy, list_array
from mql.data.types import BIGINT, Column, SqlType
from mql.families.associations import trace
from mql.families.associations.spec import ITEMSET_COLUMNS, ByValue
from mql.inputs.baskets.amounts import MeasureClause
from mql.inputs.baskets.dataset import BasketBlock
from mql.inputs.baskets.input import BasketInput
from mql.inputs.source import Source
from mql.kernels.itemsets.model import Kind, LevelTrace, WantedItemsets
from mql.kernels.job import Array, Job, LimitError
from mql.mining.patterns.miner import PatternMiner, orders_by_count
from mql.mining.patterns.partitioned import PatternArrays
from mql.mining.patterns.supporters import FindSupporters
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.families.associations.search import ItemsetSearch

# The best of very long itemsets can take longer to find than the statement took.
_LONGEST_TO_SUGGEST = 4


class AssociationMiner(PatternMiner):
    counts_items_first = True

    levels: list[LevelTrace] | None = None

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self.apriori = options.method is not None
        source = Source.of(command, options, context)
        self.amounts = amounts = MeasureClause.of(command, source)
        self.value_columns = [Column("value", amounts.type)] if amounts else []
        super().__init__(command, options, BasketInput(command, options, source, amounts.carried if amounts else None))

    @property
    def method(self) -> str:
        if self._is_by_value:
            return "depth first (EFIM)"
        return "level by level (Apriori)" if self.apriori else "depth first"

    @property
    def _is_by_value(self) -> bool:
        return self.ranking == "value" or "value" in self.constraints.least

    @cached_property
    def itemset_search(self) -> "ItemsetSearch":
        from mql.families.associations.search import ItemsetSearch

        return ItemsetSearch.of(self.job, self.data)

    def with_values(self, wanted: WantedItemsets) -> WantedItemsets:
        """With HAVING's bound on the value."""
        least = self.constraints.least.get("value")
        if least is None or not self.amounts:
            return wanted
        # The scaling may round, so HAVING has the last word on a DOUBLE.
        margin = 0 if self.amounts.type == BIGINT else abs(least) * 2.0**-48
        return replace(wanted, min_value=(least - margin) * self.amounts.unit)

    def bounding_measures(self) -> Sequence[str]:
        return ("value",) if self.amounts and not self.apriori else ()

    def obeys_all_pushed(self) -> bool:
        return not (self.amounts and self.amounts.type != BIGINT and "value" in self.constraints.least)

    def needs_support(self) -> str:
        is_by_count = self.result_clauses.limit is not None and orders_by_count(self.result_clauses)
        return "APRIORI" if self.apriori and self.amounts and not is_by_count else ""

    def new_trace(self) -> list[LevelTrace] | None:
        # Apriori would pair the items of all joined partitions, so those are searched depth first.
        self.levels = [] if self.apriori and not self.joined else None
        return self.levels

    def values(self, *sides: pa.Array) -> list[pa.Array]:
        """The column that MEASURE adds, if any, for the patterns with these sides."""
        if not self.amounts:
            return []
        from mql.families.associations.search import sum_amounts

        return [self.amounts.column(sum_amounts(self.data, self.data.vocabulary.itemsets(*sides)))]

    def best_itemset(self, wanted: WantedItemsets) -> tuple[str, int] | None:
        """The first itemset of a top-k search, and its count."""
        from mql.kernels.itemsets.listing import list_itemsets

        search = self.itemset_search
        found = list_itemsets(search.job, search.mine(wanted), search.counts, search.size, None)
        if not len(found.counts):
            return None
        return self.data.vocabulary.show(found.items.values[: found.items.offsets[1]]), int(found.counts[0])

    def explain_search(self) -> None:
        if self.levels:
            steps = self.context.steps
            at = next(at for at, step in enumerate(steps) if step is self.step) + 1
            steps[at:at] = self._worked_example() or map(trace.summary, self.levels)

    def _worked_example(self) -> list[Step] | None:
        sides, search = self.constraints.sides.values(), self.itemset_search
        if not self.context.analysed or not self.support or any(side.holds or side.lacks for side in sides):
            return None
        min_count, longest = (
            self.constraints.min_count(self.support, self.total),
            sum(side.max_length for side in sides),
        )
        return trace.worked_example(self.data, np.flatnonzero(search.counts).tolist(), search.count, min_count, longest)


class MineItemsets(AssociationMiner):
    noun = "itemsets"
    pattern_columns = 1
    sides = ("items",)

    @property
    def kind(self) -> Kind:
        return next((kind for kind in Kind if kind.name.lower() in self.command.clauses), Kind.ALL)

    @property
    def chart_data(self) -> ByValue | None:
        return ByValue() if self._is_by_value else None

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return [*typed(ITEMSET_COLUMNS, items=item_list), *self.value_columns]

    def measures(self) -> Sequence[str]:
        # A higher threshold would make sets maximal that are not so at SUPPORT.
        return () if self.kind == Kind.MAXIMAL else ("count", "support", *self.bounding_measures())

    def bounding_measures(self) -> Sequence[str]:
        return () if self.kind == Kind.MAXIMAL else super().bounding_measures()

    def description(self) -> str:
        kind = "high-utility" if self._is_by_value else "frequent"
        kind = kind if self.kind == Kind.ALL else self.kind.name.lower()
        return f"{kind} itemsets" + (f" with SUPPORT {self.support}" if self.support else "") + f", {self.method}"

    def needs_support(self) -> str:
        return "MAXIMAL" if self.kind == Kind.MAXIMAL else super().needs_support()

    def other_ways_out(self) -> str:
        return {Kind.ALL: "MINE CLOSED or MAXIMAL ITEMSETS", Kind.CLOSED: "MINE MAXIMAL ITEMSETS"}.get(self.kind, "")

    def limit_can_be_pushed(self) -> bool:
        limited = self.result_clauses.limit is not None and orders_by_count(self.result_clauses)
        return limited and self.result_clauses.having is None and self.kind != Kind.MAXIMAL and not self.apriori

    def search(self, top: int, min_count: int) -> PatternArrays:
        from mql.kernels.itemsets.listing import list_itemsets

        search, job = self.itemset_search, self.job
        wanted = self.with_values(replace(self._wanted(top, min_count), is_by_value=self.ranking == "value"))
        if wanted.needs_values:
            from mql.families.associations.utility import mine_by_value

            forest, sums = mine_by_value(search, wanted)
        else:
            forest, sums = search.mine(wanted, self.new_trace()), None
        found = list_itemsets(job, forest, search.counts, search.size, self.data.vocabulary.labels)
        size = min(len(found.counts), top) if top and not wanted.is_by_value else len(found.counts)
        if not top:
            job.check_patterns(size, self.noun)
        items = list_array(*found.items)[:size]
        values = [self.amounts.column(sums[:size])] if self.amounts and sums is not None else self.values(items)
        if self.joined:
            return [*self.with_counts(items, found.counts), *values]
        return [items, from_numpy(found.counts[:size]), from_numpy(found.supports[:size]), *values]

    def recount(self, patterns: PatternArrays) -> PatternArrays:
        counts = self.itemset_search.count(self.data.vocabulary.itemsets(*patterns))
        order = np.argsort(-counts, kind="stable")
        items = patterns[0].take(from_numpy(order))
        return [*self.with_counts(items, counts[order]), *self.values(items)]

    def nearest_miss(self, min_count: int) -> str:
        if "value" in self.constraints.least and (best_value := self._best_value(min_count)):
            return best_value
        wanted = self._wanted(1, 1)
        if wanted.min_length > _LONGEST_TO_SUGGEST + len(wanted.required):
            wanted = WantedItemsets(min_count=1, top=1, conflicts=self.data.conflicts)
        best = self.best_itemset(replace(wanted, kind=Kind.ALL))
        if best is None:
            return "no basket holds an itemset that meets HAVING"
        unmet = ", but those that are frequent do not meet HAVING" if best[1] >= min_count else ""
        return f"the best, {best[0]}, is in {self.reach(best[1])}{unmet}"

    def _best_value(self, min_count: int) -> str:
        from mql.families.associations.utility import mine_by_value
        from mql.kernels.itemsets.listing import list_itemsets

        assert self.amounts is not None
        search = self.itemset_search
        try:
            forest, sums = mine_by_value(search, replace(self._wanted(1, min_count), is_by_value=True))
        except LimitError:
            return "none that meets the other conditions has such a value"
        if not len(sums):
            return ""
        offsets, items = list_itemsets(search.job, forest, search.counts, search.size, None).items
        best = self.data.vocabulary.show(items[: offsets[1]])
        return f"the best, {best}, has a value of {sums[0] / self.amounts.unit:,.15g}"

    def _wanted(self, top: int, min_count: int) -> WantedItemsets:
        side, vocabulary = self.constraints.sides["items"], self.data.vocabulary
        required, excluded = side.required(vocabulary), side.excluded(vocabulary)
        return WantedItemsets(
            min_count, self.kind, side.min_length, side.max_length, required, excluded, top, self.data.conflicts
        )


class FindBaskets(FindSupporters):
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        super().__init__(
            command, BasketInput(command, options, Source.of(command, options, context), with_keys=True), nested=False
        )

    def matcher(self, elements: list[list[int]]) -> Callable[[Job, BasketBlock], Array]:
        return lambda _, data: data.baskets.holding(elements[0])
