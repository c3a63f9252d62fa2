"""MINE [CLOSED | MAXIMAL] SEQUENCES, and FIND BASKETS with SEQUENCE BY."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.binder.spec import typed
from mql.data.arrow import from_numpy
from mql.data.types import Column, SqlType
from mql.families.sequences.events import as_lists, as_steps, index_events, read_events
from mql.families.sequences.spec import SEQUENCE_COLUMNS
from mql.inputs.baskets.dataset import BasketBlock, BasketDataset
from mql.kernels.itemsets.model import Kind
from mql.kernels.job import Array, Job, LimitError
from mql.kernels.sequences.model import StepLists, WantedSequences
from mql.mining.patterns.miner import PatternMiner, orders_by_count
from mql.mining.patterns.partitioned import PatternArrays
from mql.mining.patterns.supporters import FindSupporters
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.kernels.sequences.forest import SequenceForest

_LENGTH, _ITEMS = "len(sequence)", "flatten(sequence)"
# The best of long sequences can take longer to find than the statement took.
_LONGEST_TO_SUGGEST = 3


class SequenceMiner(PatternMiner):
    group_noun = "group"

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        baskets, self.limits, self.time_type = read_events(command, options, context)
        super().__init__(command, options, baskets)

    @property
    def method(self) -> str:
        return "by PrefixSpan"

    def terms(self) -> str:
        given = (
            " ".join(span.text.split()) for name, span in self.options.spans.items() if name not in ("SAMPLE", "SEED")
        )
        return "".join(f", {text}" for text in given)

    def grow(
        self, wanted: WantedSequences, data: BasketDataset | None = None, excluded: frozenset[int] = frozenset()
    ) -> "SequenceForest":
        from mql.families.sequences.search import frequent_sequences

        return frequent_sequences(self.job, data or self.data, self.limits, wanted, excluded)

    def first_by_count(
        self, wanted: WantedSequences, top: int, choose: Callable[["SequenceForest"], Array]
    ) -> tuple["SequenceForest", Array]:
        """The first nodes that `choose` picks, for a choice that needs all patterns down to their count."""
        asked = top
        while True:
            counts = np.sort(self.grow(replace(wanted, top=asked, kind=Kind.ALL)).counts[1:])
            least = int(counts[-asked]) if len(counts) >= asked else wanted.min_count
            forest = self.grow(replace(wanted, min_count=least))
            chosen = by_count(forest, choose(forest))
            if len(chosen) >= top or least == wanted.min_count:
                return forest, chosen[:top]
            asked = 3 * max(asked, len(forest.counts))

    def counts(self, *patterns: StepLists) -> list[Array]:
        from mql.families.sequences.search import count_sequences

        return count_sequences(self.data, self.limits, *patterns)

    def best_sequence(self, elements: int, min_count: int) -> str:
        forest = self.grow(WantedSequences(1, min_elements=elements, max_elements=elements, top=1))
        best = by_count(forest, np.flatnonzero(forest.elements == elements))[:1]
        if not len(best):
            return f"no group has a sequence of {elements} elements within the limits"
        steps = forest.steps(best).steps
        shown = " ".join(
            self.data.vocabulary.show(element >> 1) for element in np.split(steps, np.flatnonzero(steps & 1)[1:])
        )
        count = int(forest.counts[best[0]])
        unmet = ", but the other conditions leave none" if count >= min_count else ""
        return f"the best, <{shown}>, is in {self.reach(count)}{unmet}"


def by_count(forest: "SequenceForest", nodes: Array) -> Array:
    return np.sort(-forest.counts[nodes].astype(np.int64) << 32 | nodes) & 0xFFFFFFFF


class MineSequences(SequenceMiner):
    noun = "sequences"
    pattern_columns = 1
    sides = (_LENGTH, _ITEMS)

    @property
    def kind(self) -> str:
        return next((kind for kind in ("closed", "maximal") if kind in self.command.clauses), "frequent")

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return typed(SEQUENCE_COLUMNS, sequence=item_list.list_of())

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

    def search(self, top: int, min_count: int) -> PatternArrays:
        if self.kind == "frequent":
            length, items, data = self.constraints.sides[_LENGTH], self.constraints.sides[_ITEMS], self.data
            # Groups that are too short or lack an item count only for patterns that HAVING drops.
            data = data.having(items.required(data.vocabulary), max(length.min_length, items.min_length))
            wanted = WantedSequences(
                min_count,
                length.min_length,
                length.max_length,
                top,
                min_items=items.min_length,
                max_items=items.max_length,
            )
            forest = self.grow(wanted, data, items.excluded(data.vocabulary))
            chosen = by_count(forest, forest.meeting(wanted))[: top or None]
        else:
            forest, chosen = self._closed_or_maximal(top, min_count)
        self.job.check_memory(24 * forest.lengths[chosen].sum())
        return self.with_counts(as_lists(forest.spell(chosen, self.data.vocabulary.labels)), forest.counts[chosen])

    def recount(self, patterns: PatternArrays) -> PatternArrays:
        (counts,) = self.counts(as_steps(patterns[0], self.data.vocabulary))
        order = np.argsort(-counts, kind="stable")
        return self.with_counts(patterns[0].take(from_numpy(order)), counts[order])

    def nearest_miss(self, min_count: int) -> str:
        shortest = self.constraints.sides[_LENGTH].min_length if self.kind == "frequent" else 1
        return self.best_sequence(min(shortest, _LONGEST_TO_SUGGEST), min_count)

    def _closed_or_maximal(self, top: int, min_count: int) -> tuple["SequenceForest", Array]:
        from mql.families.sequences.search import can_search_directly

        wanted = WantedSequences(min_count, kind=Kind[self.kind.upper()])
        is_direct = can_search_directly(self.data, self.limits)
        try:
            if top and not is_direct:
                return self.first_by_count(wanted, top, lambda forest: forest.meeting(wanted))
            forest = self.grow(replace(wanted, top=top))
        except LimitError as error:
            # The usual hint is about HAVING, which these searches do not obey.
            ways = "a lower LIMIT" if top else "a higher SUPPORT"
            if not top and self.kind == "closed":
                ways += ", or in place of SUPPORT the top k by LIMIT"
            why = "in shards under a hierarchy" if self.limits.allow_greedy_matching else "under these limits on gaps"
            cause = "" if is_direct else f"{why}, {self.kind} sequences are picked from all the frequent ones; "
            error.hint = f"{cause}ask for less: {ways}; or {error.hint.rpartition('or ')[2]}"
            raise
        return forest, by_count(forest, forest.meeting(wanted))[: top or None]


class FindSequenceBaskets(FindSupporters):
    def __init__(self, command: Command, options: Options, context: Context) -> None:
        baskets, self._limits, _ = read_events(command, options, context, with_keys=True)
        super().__init__(command, baskets, nested=True)

    def matcher(self, elements: list[list[int]]) -> Callable[[Job, BasketBlock], Array]:
        from mql.kernels.sequences.timelines import supporters

        limits = self._limits
        steps = np.array([2 * item + (at == 0) for element in elements for at, item in enumerate(element)])

        def match(job: Job, data: BasketBlock) -> Array:
            keep = np.zeros(data.item_count, bool)
            keep[steps >> 1] = True
            return supporters(job, *index_events(job, data, limits, keep), steps, data.size)

        return match
