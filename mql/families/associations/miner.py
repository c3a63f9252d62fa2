"""What mining itemsets and mining rules have in common."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.operator import Step
from mql.binder.options import Options
from mql.data.arrow import from_numpy
from mql.data.types import BIGINT, DOUBLE, Column
from mql.errors import Error
from mql.families.associations.tallies import count_itemsets, sum_amounts
from mql.inputs.baskets.data import BasketData
from mql.inputs.baskets.input import BasketInput, Carried
from mql.inputs.baskets.sharded import BasketShards
from mql.inputs.source import Source
from mql.kernels.itemsets.model import Baskets, LevelTrace, Wanted
from mql.kernels.job import Array
from mql.mining.patterns.miner import PatternMiner
from mql.syntax.tree import Command
from mql.wording import counted

if TYPE_CHECKING:
    from mql.kernels.itemsets.collection import Collection


class Miner(PatternMiner):
    levels: list[LevelTrace] | None = None

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self.apriori = options.method is not None
        source, measure = Source.of(command, options, context), None
        self.value_columns = []
        if "measure" in command.clauses:
            span, selection = command.clauses["measure"].span, source.selection(command.parts("measure"))
            if "group_by" not in command.clauses:
                raise Error("MEASURE needs a row for each item", "use a long source, with GROUP BY", span)
            if len(selection.columns) > 1 or not selection.columns[0].type.is_number:
                raise Error("MEASURE takes one number", "write it as in MEASURE qty * price", span)
            # Decimals are summed in their smallest unit, so that 0.1 and 0.2 make 0.3.
            self._unit = 10.0 ** selection.columns[0].type.scale
            number = f"round({{}}::DOUBLE * {self._unit}::DOUBLE)" if self._unit > 1 else "{}::DOUBLE"
            measure = Carried(selection, number.format, is_required=False)
            self.value_columns = [Column("value", BIGINT if selection.columns[0].type.is_integer else DOUBLE)]
        super().__init__(command, options, BasketInput(command, options, source, measure))

    @property
    def method(self) -> str:
        return "level by level (Apriori)" if self.apriori else "depth first"

    @cached_property
    def baskets(self) -> "Collection":
        from mql.kernels.itemsets.collection import InMemory

        if isinstance(self.data, BasketData):
            return InMemory.of(self.context.job, self.data.baskets, len(self.data.vocabulary))
        from mql.families.associations.sharded import InShards

        assert isinstance(self.data, BasketShards)
        return InShards.of(self.context.job, self.data)

    def new_trace(self) -> list[LevelTrace] | None:
        self.levels = [] if self.apriori else None
        return self.levels

    def counts(self, itemsets: Baskets) -> Array:
        return count_itemsets(self.context.job, self.data, itemsets)

    def values(self, *sides: pa.Array) -> list[pa.Array]:
        """The column that MEASURE adds, if any, for the patterns with these sides."""
        if not self.value_columns:
            return []
        sums = sum_amounts(self.context.job, self.data, self.data.vocabulary.itemsets(*sides))
        if self.value_columns[0].type == DOUBLE:
            return [from_numpy(sums / self._unit)]
        if np.abs(sums).max(initial=0) >= 2**53:
            raise Error("a sum of MEASURE is too large to be exact", "write MEASURE (...)::DOUBLE")
        return [from_numpy(sums.astype(np.int64))]

    def best_itemset(self, wanted: Wanted) -> tuple[str, int] | None:
        """The first itemset of a top-k search, and its count."""
        from mql.kernels.itemsets.listing import list_itemsets
        from mql.kernels.itemsets.mine import mine

        job = self.context.job
        found = list_itemsets(job, mine(job, self.baskets, wanted), self.baskets, None)
        if not len(found.counts):
            return None
        return self.data.vocabulary.show(found.items.values[: found.items.offsets[1]]), int(found.counts[0])

    def explain_search(self) -> None:
        steps = self.context.steps
        at = next(at for at, step in enumerate(steps) if step is self.step) + 1
        steps[at:at] = [
            Step(
                f"level {length}",
                f"{counted(candidates, 'candidate')}, {pruned:,} pruned, {frequent:,} frequent",
                frequent,
            )
            for length, candidates, pruned, frequent in self.levels or []
        ]
