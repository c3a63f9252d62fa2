"""What mining sequences and mining sequential rules have in common."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from mql.binder.context import Context
from mql.binder.options import Options
from mql.families.sequences.events import read_events
from mql.inputs.baskets.data import AllBaskets
from mql.kernels.job import Array
from mql.kernels.sequences.model import Steps, Wanted
from mql.mining.patterns.miner import PatternMiner
from mql.syntax.tree import Command

if TYPE_CHECKING:
    from mql.kernels.sequences.forest import Forest


class SequenceMiner(PatternMiner):
    group_noun = "group"

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        baskets, self.limits = read_events(command, options, context)
        super().__init__(command, options, baskets)

    @property
    def method(self) -> str:
        return "by prefix growth"

    def terms(self) -> str:
        given = (
            " ".join(span.text.split()) for name, span in self.options.spans.items() if name not in ("SAMPLE", "SEED")
        )
        return "".join(f", {text}" for text in given)

    def grow(self, wanted: Wanted, data: AllBaskets | None = None, excluded: frozenset[int] = frozenset()) -> "Forest":
        from mql.families.sequences.searching import frequent_sequences

        return frequent_sequences(self.context.job, data or self.data, self.limits, wanted, excluded)

    def first_by_count(self, wanted: Wanted, top: int, choose: Callable[["Forest"], Array]) -> tuple["Forest", Array]:
        """The first nodes that `choose` picks, for a choice that needs all patterns down to their count."""
        asked = top
        while True:
            counts = np.sort(self.grow(replace(wanted, top=asked)).counts[1:])
            least = int(counts[-asked]) if len(counts) >= asked else wanted.min_count
            forest = self.grow(replace(wanted, min_count=least))
            chosen = by_count(forest, choose(forest))
            if len(chosen) >= top or least == wanted.min_count:
                return forest, chosen[:top]
            asked = 3 * max(asked, len(forest.counts))

    def counts(self, *patterns: Steps) -> list[Array]:
        from mql.families.sequences.searching import count_sequences

        return count_sequences(self.context.job, self.data, self.limits, *patterns)

    def best_sequence(self, elements: int, min_count: int) -> str:
        forest = self.grow(Wanted(1, min_elements=elements, max_elements=elements, top=1))
        best = by_count(forest, np.flatnonzero(forest.elements == elements))[:1]
        if not len(best):
            return f"no group has a sequence of {elements} elements within the limits"
        steps = forest.spell(best).steps
        shown = " ".join(
            self.data.vocabulary.show(element >> 1) for element in np.split(steps, np.flatnonzero(steps & 1)[1:])
        )
        count = int(forest.counts[best[0]])
        unmet = ", but the other conditions leave none" if count >= min_count else ""
        return f"the best, <{shown}>, is in {self.reach(count)}{unmet}"


def by_count(forest: "Forest", nodes: Array) -> Array:
    return np.sort(-forest.counts[nodes] << 32 | nodes) & 0xFFFFFFFF
