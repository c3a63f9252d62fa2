"""What the miners of itemsets, sequences and rules have in common: thresholds, top-k, partitions and notes."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mql.binder.options import Amount, Options
from mql.binder.result_clauses import ResultClauses
from mql.data.arrow import from_numpy, whole
from mql.data.rows import Rows
from mql.data.types import INTEGER, Column, SqlType
from mql.errors import Error
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.inputs.baskets.input import BasketInput
from mql.inputs.partitions import with_partition_keys
from mql.kernels.job import Array, Job, LimitError
from mql.mining.patterns.batches import without
from mql.mining.patterns.constraints import Constraints
from mql.mining.patterns.partitioned import Owned, PartitionedSearch, PatternArrays
from mql.mining.patterns.small_partitions import JoinedPartitions, first_items
from mql.syntax.tree import Command
from mql.wording import counted

# At a lower count, one long basket can make a partition's search explode.
_FEW = 5
_FORMS = "write WITH SUPPORT 1% for all patterns above a threshold, or LIMIT 20 for the 20 of highest count"


class PatternMiner(ABC):
    noun: ClassVar[str]
    group_noun: ClassVar[str] = "basket"
    # Whether a search begins with a pass that counts the items.
    counts_items_first: ClassVar[bool] = False
    # How many columns hold a pattern, and the expressions over them that constraints can be about.
    pattern_columns: ClassVar[int]
    sides: ClassVar[Sequence[str]]

    # Only a copy made by `on` has this.
    data: BasketDataset
    # The small partitions that `data` stands for, if it is not just one.
    joined: JoinedPartitions | None = None

    def __init__(self, command: Command, options: Options, baskets: BasketInput) -> None:
        context = self.context = baskets.source.context
        self.command, self.options, self.input = command, options, baskets
        self.support: Amount | None = options["SUPPORT"]
        self.is_partitioned = bool(baskets.source.partition.columns)
        self.own_columns = self.result_columns(baskets.item_type.list_of())
        self.columns = with_partition_keys(baskets.source, self.own_columns)
        self.result_clauses = ResultClauses(command, context, self.columns)
        if options["COMPARE"] and not self.is_partitioned:
            raise Error("COMPARE needs partitions", "add PARTITION BY", options.spans["COMPARE"])
        self.constraints = Constraints(
            context, self.result_clauses.having, baskets.item_type, self.pushable_sides(), self.measures()
        )
        if self.constraints.complete and self.obeys_all_pushed() and not (self.is_partitioned and self._loosened()):
            self.result_clauses.having = None
        # The measure by which only the first rows are searched for, if any.
        self.ranking = self._ranking()
        top = [f"the top {self.result_clauses.wanted} by {self.ranking}"] if self.ranking else []
        if pushed := self.constraints.pushed + top:
            context.step("pushed down", "; ".join(pushed))
        self.step = context.step("search", self.description(), method=self.method)
        self.result_clauses.explain()

    @property
    @abstractmethod
    def method(self) -> str: ...

    @abstractmethod
    def result_columns(self, item_list: SqlType) -> list[Column]: ...

    @abstractmethod
    def description(self) -> str: ...

    @abstractmethod
    def measures(self) -> Sequence[str]:
        """The columns whose lower bounds can be pushed into the search."""

    @abstractmethod
    def needs_support(self) -> str:
        """The word of the statement that rules out a top-k search, if any."""

    def bounding_measures(self) -> Sequence[str]:
        """Those besides the count that can take the place of SUPPORT: by a lower bound, or as the order of a LIMIT."""
        return ()

    def pushable_sides(self) -> Sequence[str]:
        return self.sides

    def obeys_all_pushed(self) -> bool:
        """False if the search uses some pushed terms only to look at less, so that they must still filter."""
        return True

    def can_join_partitions(self) -> bool:
        """False if the search needs more of a pattern's partition than `joined` and `totals` tell."""
        return True

    def limit_can_be_pushed(self) -> bool:
        """Whether the first rows of the whole result are those that a top-k search gives."""
        return False

    @abstractmethod
    def search(self, top: int, min_count: int) -> PatternArrays:
        """The patterns that meet the pushed terms: all, or if `top` is not 0, so many of the highest `ranking`.

        By another ranking than the count, they come in the statement's own order, with all that tie with the last.
        """

    @abstractmethod
    def recount(self, patterns: PatternArrays) -> PatternArrays:
        """The whole result for the given patterns, whatever their counts, in the statement's order."""

    @abstractmethod
    def nearest_miss(self, min_count: int) -> str:
        """What the best pattern reached, when the search has found none."""

    def explain_search(self) -> None:  # noqa: B027
        """Add what the last search saw to EXPLAIN ANALYZE."""

    def chosen(self, rows: Rows) -> Rows:
        """The rows that pass HAVING."""
        return self.result_clauses.filter(rows)

    def places_chosen(self, rows: Rows) -> Array:
        """As `chosen`, by their places."""
        return self.result_clauses.places(rows)

    def on(self, data: BasketDataset) -> Self:
        """A copy that looks at one partition, and keeps what it learns there to itself."""
        miner = copy.copy(self)
        miner.data = data
        return miner

    @property
    def job(self) -> Job:
        """That of the place where the search runs. A search must not use `context`, which stays behind."""
        return self.data.workspace.job

    @property
    def total(self) -> int:
        return self.data.size

    def totals(self, patterns: pa.Array) -> int | Array:
        """The number of baskets that the patterns' measures are shares of: one for all, or each partition's own."""
        return self.joined.totals[first_items(patterns)] if self.joined else self.total

    def with_counts(self, patterns: pa.Array, counts: Array) -> PatternArrays:
        return [patterns, from_numpy(counts.astype(np.int64, copy=False)), from_numpy(counts / self.totals(patterns))]

    def reach(self, count: int) -> str:
        return f"{count:,} of {counted(self.total, self.group_noun)} (support {count / self.total:.3g})"

    def other_ways_out(self) -> str:
        """What else would make the result smaller, if anything."""
        return ""

    def run(self) -> Rows:
        job, ways = self.context.job, "a higher SUPPORT, or a bound on the length in HAVING"
        if self.ranking:
            ways = "a lower LIMIT, a higher SUPPORT, or a bound on the length in HAVING"
        elif not (self.is_partitioned or self.needs_support()):
            ways = "a higher SUPPORT, a bound on the length in HAVING, or in place of SUPPORT the top k by LIMIT"
        if bounded := [name for name in self.bounding_measures() if name in self.constraints.least]:
            ways = f"a higher bound on {bounded[0]}, {ways}"
        usual, job.ways_out = job.ways_out, "; ".join(filter(None, [f"ask for less: {ways}", self.other_ways_out()]))
        try:
            return self._run()
        finally:
            job.ways_out = usual

    def _ranking(self) -> str:
        clauses, others = self.result_clauses, self.bounding_measures()
        can_rank = clauses.limit is not None and not self.is_partitioned
        named = [name for name in others if clauses.order_terms() and clauses.is_ordered_by(name, descending=True)]
        if self.support is None:
            is_bounded = any(name in self.constraints.least for name in others)
            if word := "PARTITION BY" if self.is_partitioned and not is_bounded else self.needs_support():
                raise Error(f"{word} needs a SUPPORT", "add one, as in WITH SUPPORT 1%")
            if not (is_bounded or (can_rank and named)):
                check_top_k(self.command, clauses, others)
        if can_rank and named:
            return named[0]
        return (
            "count" if can_rank and (self.limit_can_be_pushed() if self.support else orders_by_count(clauses)) else ""
        )

    def _run(self) -> Rows:
        data = self.input.read(count_items=self.counts_items_first)
        obstacles = (side.obstacle(data.vocabulary) for side in self.constraints.sides.values())
        if why_empty := next(filter(None, obstacles), "") if data.size else f"there are no {self.group_noun}s":
            rows = self._no_rows()
        elif self.is_partitioned:
            rows, why_empty = self._mine_partitions(data), "no partition has any"
        else:
            rows, why_empty = self.on(data)._mine_all()
        if not len(rows):
            self.context.note(f"no {self.noun} qualify: {why_empty}")
        return self.result_clauses.arrange(rows)

    def _mine_all(self) -> tuple[Rows, str]:
        min_count, best = self.constraints.min_count(self.support, self.total), [None]

        def search(top: int, at_least: int) -> Rows:
            with self.step.timed():
                found = self._decoded(self.data, self.search(top, max(min_count, at_least)))
            self.step.rows = len(found)
            best[0] = pc.max(found.table["count"]).as_py() if self.result_clauses.having else None
            return found

        if self.ranking:
            rows = first_patterns(self.context.job, self.result_clauses, search, self.noun, self.ranking, self.chosen)
        else:
            rows = self.chosen(search(0, 1))
        self.explain_search()
        if len(rows):
            return rows, ""
        if not self.data.fold("looking for items", _has_items, max):
            return rows, f"the {self.group_noun}s are all empty"
        if best[0]:
            return rows, f"HAVING removed all that the search found, the best of which is in {self.reach(best[0])}"
        try:
            return rows, self.nearest_miss(min_count)
        except LimitError:
            return rows, f"none is in {self.reach(min_count)}"

    def _mine_partitions(self, data: BasketDataset) -> Rows:
        def decoded(found: Owned) -> Rows:
            keys = data.partitions.keys.table.take(from_numpy(found.owners)).columns
            return self._decoded(data, [*keys, *found.arrays]) if len(found.owners) else self._no_rows()

        with self.step.timed():
            rows = decoded(found := self._search_partitions(data))
        count = len(data.partitions.bounds) - 1
        self.step.rows, self.step.detail = len(rows), f"{self.step.detail}, in {counted(count, 'partition')}"
        if not self.options["COMPARE"]:
            return self.chosen(rows)
        if not len(places := self.places_chosen(rows)):
            return self._no_rows()
        with self.step.timed():
            patterns = [side.take(from_numpy(places)) for side in found.arrays[: self.pattern_columns]]
            rows = decoded(self._recount_partitions(data, self._union(patterns)))
        self.step.rows, self.step.compared = len(rows), count
        return rows

    def _search_partitions(self, data: BasketDataset) -> Owned:
        sizes, places = np.unique(np.diff(data.partitions.bounds), return_inverse=True)
        min_counts = np.array([self.constraints.min_count(self.support, size) for size in sizes.tolist()])[places]
        miner = self._portable()

        def search(joins: bool) -> Owned:
            return PartitionedSearch(data, self.noun, self.pattern_columns).search(
                min_counts,
                lambda part, min_count: miner.on(part)._search_partition(min_count),
                (lambda joined, min_count: miner._on_joined(joined).search(0, min_count)) if joins else None,
            )

        if self.can_join_partitions() and self._loosened():
            with suppress(LimitError):  # Alone, each partition obeys all of HAVING, and so may find fewer.
                return search(joins=True)
            return search(joins=False)
        return search(self.can_join_partitions())

    def _portable(self) -> Self:
        """A copy that can search and count on another machine."""
        miner = without(self, "context", "input", "result_clauses", "step")
        miner.constraints = without(self.constraints, "_context")
        return miner

    def _on_joined(self, joined: JoinedPartitions) -> Self:
        miner = self.on(joined.data)
        miner.joined, miner.constraints = joined, self._loosened() or self.constraints
        return miner

    def _search_partition(self, min_count: int) -> PatternArrays:
        try:
            return self.search(0, min_count)
        except LimitError as error:
            if min_count < _FEW:
                where = f"in a partition of {counted(self.total, self.group_noun)}, SUPPORT is a count of {min_count}"
                error.hint = f"{where}: add HAVING count >= {_FEW}, or leave small partitions out with WHERE"
            raise

    def _loosened(self) -> Constraints | None:
        """The constraints without those on items and on lift, which joined partitions cannot obey; if there are any."""
        pushed = self.constraints
        if not (pushed.least["lift"] or any(side.holds or side.lacks for side in pushed.sides.values())):
            return None
        loosened = copy.copy(pushed)
        loosened.sides = {name: replace(side, holds=[], lacks=[]) for name, side in pushed.sides.items()}
        loosened.least = defaultdict(float, pushed.least, lift=0.0)
        return loosened

    def _recount_partitions(self, data: BasketDataset, patterns: PatternArrays) -> Owned:
        miner = self._portable()
        return PartitionedSearch(data, self.noun, self.pattern_columns).recount(
            patterns,
            lambda part: miner.on(part).recount(patterns),
            (lambda joined, own: miner._on_joined(joined).recount(own)) if self.can_join_partitions() else None,
        )

    def _union(self, found: PatternArrays) -> PatternArrays:
        columns = [Column(name, kind) for name, kind in self.result_columns(INTEGER.list_of())[: self.pattern_columns]]
        view = self.context.workspace.view(Rows.of(columns, found[: len(columns)]))
        distinct = self.context.database.run(f"SELECT DISTINCT * FROM ({view}) ORDER BY ALL ASC")
        return list(map(whole, distinct.table.columns))

    def _decoded(self, data: BasketDataset, arrays: PatternArrays) -> Rows:
        first = len(self.columns) - len(self.own_columns)
        for at in range(first, first + self.pattern_columns):
            arrays[at] = data.vocabulary.decode(self.context.job, whole(arrays[at]))
        return Rows.of(self.columns, arrays)

    def _no_rows(self) -> Rows:
        return self.context.database.no_rows(self.columns)


def _has_items(_: Job, data: BasketBlock) -> bool:
    return bool((data.baskets.items >= 0).any())


def orders_by_count(result_clauses: ResultClauses) -> bool:
    return result_clauses.is_ordered_by("count", "support", descending=True)


def check_top_k(command: Command, result_clauses: ResultClauses, others: Sequence[str] = ()) -> None:
    """For a statement without SUPPORT, which could also be ranked by the `others`."""
    if result_clauses.limit is None:
        raise Error("the statement needs a SUPPORT or a LIMIT", _FORMS)
    if not orders_by_count(result_clauses):
        message = f"without SUPPORT, the patterns can be ranked only by {' or '.join(['count', *others])}"
        raise Error(message, _FORMS, command.clauses["order_by"].span)


def first_patterns(
    job: Job,
    result_clauses: ResultClauses,
    search: Callable[[int, int], Rows],
    noun: str,
    ranking: str = "count",
    choose: Callable[[Rows], Rows] | None = None,
) -> Rows:
    """Filtered rows that hold all those that LIMIT will show.

    `search(top, min_count)` is as `PatternMiner.search`. Where HAVING has terms that the search cannot obey, or
    `choose` drops rows, it is asked for more until enough are left.
    """
    choose = choose or result_clauses.filter
    wanted = max(result_clauses.wanted or 0, 1)
    top = min(wanted, job.max_patterns + 1)
    while True:
        found = search(top, 1)
        job.check_patterns(len(found), noun)
        rows = choose(found)
        if len(found) < top:
            return rows
        if len(rows) >= wanted:
            break
        if top == job.max_patterns:
            message = f"only {len(rows):,} of the first {top:,} {noun}, the bound set by max_patterns, meet HAVING"
            raise Error(
                message, "loosen HAVING, or add a SUPPORT below which to stop looking", code="too_many_patterns"
            )
        top = min(4 * top, job.max_patterns)
    # The later terms choose among all that tie with the last.
    if ranking == "count" and len(result_clauses.order_terms()) > 1:
        return choose(search(0, rows.table["count"][wanted - 1].as_py()))
    return rows
