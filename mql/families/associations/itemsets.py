"""MINE [CLOSED | MAXIMAL] ITEMSETS, and FIND BASKETS."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, list_array
from mql.data.types import BIGINT, DOUBLE, Column, SqlType
from mql.families.associations.miner import Miner
from mql.inputs.baskets.data import BasketData
from mql.inputs.baskets.input import BasketInput
from mql.inputs.source import Source
from mql.kernels.itemsets.model import Kind, Wanted
from mql.kernels.job import Array, Job
from mql.mining.patterns.measures import shares
from mql.mining.patterns.miner import Found
from mql.mining.patterns.supporters import FindSupporters
from mql.mining.patterns.top_k import orders_by_count
from mql.syntax.tree import Command

# The best of very long itemsets can take longer to find than the statement took.
_LONGEST_TO_SUGGEST = 4


class MineItemsets(Miner):
    noun = "itemsets"
    pattern_columns = 1
    sides = ("items",)

    @property
    def kind(self) -> Kind:
        return next((kind for kind in Kind if kind.name.lower() in self.command.clauses), Kind.ALL)

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return [Column("items", item_list), Column("count", BIGINT), Column("support", DOUBLE), *self.value_columns]

    def measures(self) -> Sequence[str]:
        # A higher threshold would make sets maximal that are not so at SUPPORT.
        return () if self.kind == Kind.MAXIMAL else ("count", "support")

    def description(self) -> str:
        kind = "frequent" if self.kind == Kind.ALL else self.kind.name.lower()
        return f"{kind} itemsets" + (f" with SUPPORT {self.support}" if self.support else "") + f", {self.method}"

    def needs_support(self) -> str:
        return "MAXIMAL" if self.kind == Kind.MAXIMAL else ""

    def limit_can_be_pushed(self) -> bool:
        limited = self.result_clauses.limit is not None and orders_by_count(self.result_clauses)
        return limited and self.result_clauses.having is None and self.kind != Kind.MAXIMAL and not self.apriori

    def search(self, top: int, min_count: int) -> Found:
        from mql.kernels.itemsets.listing import list_itemsets
        from mql.kernels.itemsets.mine import mine

        wanted, job = self._wanted(top, min_count), self.context.job
        found = list_itemsets(
            job, mine(job, self.baskets, wanted, self.new_trace()), self.baskets, self.data.vocabulary.labels
        )
        size = min(len(found.counts), top or len(found.counts))
        if not top:
            job.check_patterns(size, self.noun)
        items = list_array(*found.items)[:size]
        return [items, from_numpy(found.counts[:size]), from_numpy(found.supports[:size]), *self.values(items)]

    def recount(self, patterns: Found) -> Found:
        counts = self.counts(self.data.vocabulary.itemsets(*patterns))
        order = np.argsort(-counts, kind="stable")
        items = patterns[0].take(from_numpy(order))
        return [items, from_numpy(counts[order]), shares(counts[order], self.total), *self.values(items)]

    def nearest_miss(self, min_count: int) -> str:
        wanted = self._wanted(1, 1)
        if wanted.min_length > _LONGEST_TO_SUGGEST + len(wanted.required):
            wanted = Wanted(min_count=1, top=1, conflicts=self.data.conflicts)
        best = self.best_itemset(replace(wanted, kind=Kind.ALL))
        if best is None:
            return "no basket holds an itemset that meets HAVING"
        unmet = ", but those that are frequent do not meet HAVING" if best[1] >= min_count else ""
        return f"the best, {best[0]}, is in {self.reach(best[1])}{unmet}"

    def _wanted(self, top: int, min_count: int) -> Wanted:
        side, vocabulary = self.constraints.sides["items"], self.data.vocabulary
        required, excluded = side.required(vocabulary), side.excluded(vocabulary)
        return Wanted(
            min_count, self.kind, side.min_length, side.max_length, required, excluded, top, self.data.conflicts
        )


class FindBaskets(FindSupporters):
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        super().__init__(
            command, BasketInput(command, options, Source.of(command, options, context), with_keys=True), nested=False
        )

    def matcher(self, elements: list[list[int]]) -> Callable[[Job, BasketData], Array]:
        return lambda _, data: data.baskets.holding(elements[0])
