"""What mining itemsets and mining rules have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import pyarrow.compute as pc

from mql.data.rows import Rows
from mql.data.types import Column, SqlType
from mql.errors import Error
from mql.kernels.itemsets.model import LevelTrace, Wanted
from mql.plan.baskets import BasketInput
from mql.plan.constraints import Constraints
from mql.plan.context import Context, Step
from mql.plan.finish import Finish
from mql.plan.items import Vocabulary
from mql.plan.options import Amount, Options
from mql.plan.source import read_method
from mql.plan.top_k import check_top_k, first_patterns
from mql.syntax.tree import Command
from mql.wording import counted

if TYPE_CHECKING:
    from mql.kernels.itemsets.index import Census


class Miner(ABC):
    noun: ClassVar[str]
    lists: ClassVar[Sequence[str]]

    # Known once the statement runs.
    vocabulary: Vocabulary
    census: "Census"
    best_count: int | None

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self.command, self.options, self.context = command, options, context
        self.support: Amount | None = options["SUPPORT"]
        self.apriori = read_method(command, ["APRIORI"]) is not None
        self.input = BasketInput(command, options, context)
        self.columns = self.result_columns(self.input.item_type.list_of())
        self.finish = Finish(command, context, self.columns)
        if self.support is None:
            if word := self.needs_support():
                raise Error(f"{word} needs a SUPPORT", "add one, as in WITH SUPPORT 1%")
            check_top_k(command, self.finish)
        self.constraints = Constraints(context, self.finish.having, self.input.item_type, self.lists, self.measures())
        if self.constraints.complete:
            self.finish.having = None
        self.top_k = self.support is None or self.limit_can_be_pushed()

        pushed = self.constraints.pushed + [f"the top {self.finish.wanted} by count"] * self.top_k
        if pushed:
            context.step("pushed down", "; ".join(pushed))
        method = "level by level (Apriori)" if self.apriori else "depth first"
        self.step = context.step("search", f"{self.description()}, {method}")
        self.levels: list[LevelTrace] | None = [] if self.apriori else None
        self.finish.explain()

    @abstractmethod
    def result_columns(self, item_list: SqlType) -> list[Column]: ...

    @abstractmethod
    def measures(self) -> Sequence[str]:
        """The columns whose lower bounds can be pushed into the search."""

    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def needs_support(self) -> str:
        """The word of the statement that rules out a top-k search, if any."""

    @abstractmethod
    def limit_can_be_pushed(self) -> bool:
        """Whether the first rows of the whole result are those that a top-k search gives."""

    @abstractmethod
    def search(self, top: int, min_count: int) -> Rows:
        """The patterns that meet the pushed terms: all, or if `top` is not 0, so many of the highest count."""

    @abstractmethod
    def nearest_miss(self, min_count: int) -> str:
        """What the best pattern reached, when the search has found none."""

    def run(self) -> Rows:
        from mql.kernels.itemsets.index import take_census

        baskets, self.vocabulary = self.input.read()
        with self.step.timed():
            self.census = take_census(self.context.job, baskets, len(self.vocabulary))
        min_count = self.constraints.min_count(self.support, baskets.size)

        obstacles = (side.obstacle(self.vocabulary) for side in self.constraints.sides.values())
        if obstacle := next(filter(None, obstacles), None) if baskets.size else "there are no baskets":
            self.context.note(f"no {self.noun} qualify: {obstacle}")
            return self.finish.arrange(self.context.database.no_rows(self.columns))

        def search(top: int, at_least: int) -> Rows:
            self.levels = [] if self.apriori else None
            with self.step.timed():
                found = self.search(top, max(min_count, at_least))
            self.step.rows = len(found)
            self.best_count = pc.max(found.table["count"]).as_py() if self.finish.having else None
            return found

        if self.top_k:
            rows = first_patterns(self.context.job, self.finish, search, self.noun)
        else:
            rows = self.finish.filter(search(0, 1))
        self._explain_levels()
        if not len(rows):
            self.context.note(f"no {self.noun} qualify: {self._why_empty(min_count)}")
        return self.finish.arrange(rows)

    def best_itemset(self, wanted: Wanted) -> tuple[str, int] | None:
        """The first itemset of a top-k search, and its count."""
        from mql.kernels.itemsets.listing import list_itemsets
        from mql.kernels.itemsets.mine import mine

        job = self.context.job
        found = list_itemsets(job, mine(job, self.census, wanted), self.census, None)
        if not len(found.counts):
            return None
        return self.vocabulary.show(found.items.values[: found.items.offsets[1]]), int(found.counts[0])

    def reach(self, count: int) -> str:
        total = self.census.baskets.size
        return f"{count:,} of {counted(total, 'basket')} (support {count / total:.3g})"

    def _why_empty(self, min_count: int) -> str:
        if not self.census.counts.any():
            return "the baskets are all empty"
        if self.best_count:
            return f"HAVING removed all that the search found, the best of which is in {self.reach(self.best_count)}"
        return self.nearest_miss(min_count)

    def _explain_levels(self) -> None:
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
