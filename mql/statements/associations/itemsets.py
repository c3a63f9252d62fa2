"""MINE [CLOSED | MAXIMAL] ITEMSETS."""

from collections.abc import Sequence
from dataclasses import replace

from mql.data.arrow import from_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column, SqlType
from mql.kernels.itemsets.model import Kind, Wanted
from mql.plan.top_k import orders_by_count
from mql.statements.associations.miner import Miner

# The best of very long itemsets can take longer to find than the statement took.
_LONGEST_TO_SUGGEST = 4


class MineItemsets(Miner):
    noun = "itemsets"
    lists = ("items",)

    @property
    def kind(self) -> Kind:
        return next((kind for kind in Kind if kind.name.lower() in self.command.clauses), Kind.ALL)

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return [Column("items", item_list), Column("count", BIGINT), Column("support", DOUBLE)]

    def measures(self) -> Sequence[str]:
        # A higher threshold would make sets maximal that are not so at SUPPORT.
        return () if self.kind == Kind.MAXIMAL else ("count", "support")

    def description(self) -> str:
        kind = "frequent" if self.kind == Kind.ALL else self.kind.name.lower()
        return f"{kind} itemsets" + (f" with SUPPORT {self.support}" if self.support else "")

    def needs_support(self) -> str:
        return "MAXIMAL" if self.kind == Kind.MAXIMAL else ""

    def limit_can_be_pushed(self) -> bool:
        limited = self.finish.limit is not None and orders_by_count(self.finish)
        return limited and self.constraints.complete and self.kind != Kind.MAXIMAL and not self.apriori

    def search(self, top: int, min_count: int) -> Rows:
        from mql.kernels.itemsets.listing import list_itemsets
        from mql.kernels.itemsets.mine import mine

        wanted, job = self._wanted(top, min_count), self.context.job
        found = list_itemsets(job, mine(job, self.census, wanted, self.levels), self.census, self.vocabulary.labels)
        size = min(len(found.counts), top or len(found.counts))
        if not top:
            job.check_patterns(size, self.noun)
        items = self.vocabulary.decode(job, found.items, size)
        return Rows.of(self.columns, [items, from_numpy(found.counts[:size]), from_numpy(found.supports[:size])])

    def nearest_miss(self, min_count: int) -> str:
        wanted = self._wanted(1, 1)
        if wanted.min_length > _LONGEST_TO_SUGGEST + len(wanted.required):
            wanted = Wanted(min_count=1, top=1)
        best = self.best_itemset(replace(wanted, kind=Kind.ALL))
        if best is None:
            return "no basket holds an itemset that meets HAVING"
        unmet = ", but those that are frequent do not meet HAVING" if best[1] >= min_count else ""
        return f"the best, {best[0]}, is in {self.reach(best[1])}{unmet}"

    def _wanted(self, top: int, min_count: int) -> Wanted:
        side = self.constraints.sides["items"]
        required = side.required(self.vocabulary)
        return Wanted(
            min_count, self.kind, side.min_length, side.max_length, required, side.excluded(self.vocabulary), top
        )
