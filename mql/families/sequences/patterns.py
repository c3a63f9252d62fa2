"""MINE [CLOSED | MAXIMAL] SEQUENCES, and FIND BASKETS with SEQUENCE BY."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy
from mql.data.types import BIGINT, DOUBLE, Column, SqlType
from mql.families.sequences.events import as_lists, as_steps, index_events, read_events
from mql.families.sequences.miner import SequenceMiner, by_count
from mql.inputs.baskets.data import BasketData
from mql.kernels.itemsets.model import UNBOUNDED
from mql.kernels.job import Array, Job
from mql.kernels.sequences.model import Wanted
from mql.mining.patterns.measures import shares
from mql.mining.patterns.miner import Found
from mql.mining.patterns.supporters import FindSupporters
from mql.mining.patterns.top_k import orders_by_count
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.kernels.sequences.forest import Forest

_LENGTH, _ITEMS = "len(sequence)", "flatten(sequence)"
# The best of long sequences can take longer to find than the statement took.
_LONGEST_TO_SUGGEST = 3


class MineSequences(SequenceMiner):
    noun = "sequences"
    pattern_columns = 1
    sides = (_LENGTH, _ITEMS)

    @property
    def kind(self) -> str:
        return next((kind for kind in ("closed", "maximal") if kind in self.command.clauses), "frequent")

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return [Column("sequence", item_list.list_of()), Column("count", BIGINT), Column("support", DOUBLE)]

    def description(self) -> str:
        return f"{self.kind} sequences, {self.method}{self.terms()}"

    def measures(self) -> Sequence[str]:
        return () if self.kind == "maximal" else ("count", "support")

    def pushable_sides(self) -> Sequence[str]:
        # Closed and maximal are judged among all frequent sequences, so those must all be found.
        return self.sides if self.kind == "frequent" else ()

    def obeys_all_pushed(self) -> bool:
        return _ITEMS not in self.constraints.sides or not self.constraints.sides[_ITEMS].holds

    def needs_support(self) -> str:
        return "MAXIMAL" if self.kind == "maximal" else ""

    def limit_can_be_pushed(self) -> bool:
        limited = self.result_clauses.limit is not None and orders_by_count(self.result_clauses)
        return limited and self.result_clauses.having is None and self.kind == "frequent"

    def search(self, top: int, min_count: int) -> Found:
        if self.kind == "frequent":
            length, items, data = self.constraints.sides[_LENGTH], self.constraints.sides[_ITEMS], self.data
            # Groups that are too short or lack an item count only for patterns that HAVING drops.
            data = data.having(items.required(data.vocabulary), length.min_length)
            wanted = Wanted(min_count, length.min_length, min(length.max_length, UNBOUNDED), top)
            forest = self.grow(wanted, data, items.excluded(data.vocabulary))
            chosen = by_count(forest, np.flatnonzero(forest.elements >= length.min_length))[: top or None]
        elif top:
            forest, chosen = self.first_by_count(Wanted(min_count), top, self._unsubsumed)
        else:
            forest = self.grow(Wanted(min_count))
            chosen = by_count(forest, self._unsubsumed(forest))
        self.context.job.check_memory(24 * forest.lengths[chosen].sum())
        counts = forest.counts[chosen]
        return [as_lists(forest.spell(chosen), self.data.vocabulary), from_numpy(counts), shares(counts, self.total)]

    def recount(self, patterns: Found) -> Found:
        (counts,) = self.counts(as_steps(patterns[0], self.data.vocabulary))
        order = np.argsort(-counts, kind="stable")
        return [patterns[0].take(from_numpy(order)), from_numpy(counts[order]), shares(counts[order], self.total)]

    def nearest_miss(self, min_count: int) -> str:
        shortest = self.constraints.sides[_LENGTH].min_length if self.kind == "frequent" else 1
        return self.best_sequence(min(shortest, _LONGEST_TO_SUGGEST), min_count)

    def _unsubsumed(self, forest: "Forest") -> Array:
        subsumed = forest.subsumed(self.context.job, self.kind == "closed", self.limits.keep_subpatterns_frequent)
        return np.flatnonzero(~subsumed)[1:]


class FindSequenceBaskets(FindSupporters):
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        baskets, self._limits = read_events(command, options, context, with_keys=True)
        super().__init__(command, baskets, nested=True)

    def matcher(self, elements: list[list[int]]) -> Callable[[Job, BasketData], Array]:
        from mql.kernels.sequences.occurrences import supporters

        limits = self._limits
        steps = np.array([2 * item + (at == 0) for element in elements for at, item in enumerate(element)])

        def match(job: Job, data: BasketData) -> Array:
            keep = np.zeros(len(data.vocabulary), bool)
            keep[steps >> 1] = True
            return supporters(job, *index_events(job, data, limits, keep), steps, data.size)

        return match
