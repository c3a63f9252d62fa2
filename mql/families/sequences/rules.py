"""MINE RULES with SEQUENCE BY: a sequence's last element, given all before it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from mql.data.arrow import from_numpy
from mql.data.types import Column, SqlType
from mql.errors import Error
from mql.families.sequences.events import as_lists, as_steps
from mql.families.sequences.miner import SequenceMiner
from mql.kernels.itemsets.model import UNBOUNDED, Baskets
from mql.kernels.job import Array
from mql.kernels.sequences.model import Steps, Wanted
from mql.mining.patterns.measures import RULE_MEASURES, rule_measures, strongest_first
from mql.mining.patterns.miner import Found

if TYPE_CHECKING:
    from mql.kernels.sequences.forest import Forest

_LENGTH = "len(lhs)"


class MineSequenceRules(SequenceMiner):
    noun = "rules"
    pattern_columns = 2
    sides = (_LENGTH, "rhs")

    _best_confidence = 0.0

    def result_columns(self, item_list: SqlType) -> list[Column]:
        if clause := self.command.clauses.get("nonredundant"):
            raise Error("NONREDUNDANT does not apply to sequential rules", "leave it out", clause.span)
        return [Column("lhs", item_list.list_of()), Column("rhs", item_list), *RULE_MEASURES]

    def description(self) -> str:
        return f"sequential rules, {self.method}{self.terms()}"

    def measures(self) -> Sequence[str]:
        return "count", "support", "confidence", "lift"

    def needs_support(self) -> str:
        return ""

    def search(self, top: int, min_count: int) -> Found:
        wanted = Wanted(min_count, max_elements=min(self.constraints.sides[_LENGTH].max_length + 1, UNBOUNDED))
        if top:
            forest, chosen = self.first_by_count(wanted, top, self._qualifying)
        else:
            chosen = self._qualifying(forest := self.grow(wanted))
        before, alone = forest.halves()
        if not top:
            chosen = chosen[strongest_first(forest.counts[chosen], forest.counts[before[chosen]])]
        self.context.job.check_memory(24 * forest.lengths[chosen].sum())
        lhs, rhs = (as_lists(forest.spell(nodes[chosen]), self.data.vocabulary) for nodes in (before, alone))
        counts = forest.counts[chosen], forest.counts[before[chosen]], forest.counts[alone[chosen]]
        return [lhs, rhs.flatten(), *rule_measures(self.context.job, *counts, self.total)]

    def recount(self, patterns: Found) -> Found:
        lhs, element = as_steps(patterns[0], self.data.vocabulary), self.data.vocabulary.itemsets(patterns[1])
        rhs = Steps(element.starts, 2 * element.items.astype(np.int64))
        rhs.steps[rhs.starts[:-1]] += 1
        starts, steps = Baskets.of(*lhs).joined(Baskets.of(*rhs))
        counts, lhs_counts, rhs_counts = self.counts(Steps(starts.copy(), steps.astype(np.int64)), lhs, rhs)
        order = strongest_first(counts, np.maximum(lhs_counts, 1))
        measures = rule_measures(self.context.job, counts[order], lhs_counts[order], rhs_counts[order], self.total)
        return [*(side.take(from_numpy(order)) for side in patterns), *measures]

    def nearest_miss(self, min_count: int) -> str:
        if self._best_confidence:
            return f"the best confidence at this support is {self._best_confidence:.3g}"
        return self.best_sequence(2, min_count)

    def _qualifying(self, forest: "Forest") -> Array:
        (before, alone), counts, least = forest.halves(), forest.counts, self.constraints.least
        nodes = np.flatnonzero(
            (forest.elements > self.constraints.sides[_LENGTH].min_length) & self._suits_rhs(forest)[alone]
        )
        confidences = counts[nodes] / counts[before[nodes]]
        lifts = counts[nodes] * self.total / (counts[before[nodes]] * counts[alone[nodes]])
        self._best_confidence = confidences.max(initial=0)
        return nodes[(confidences >= max(self.options["CONFIDENCE"], least["confidence"])) & (lifts >= least["lift"])]

    def _suits_rhs(self, forest: "Forest") -> Array:
        """True for each pattern of one element that HAVING allows as a right side."""
        side, vocabulary = self.constraints.sides["rhs"], self.data.vocabulary
        nodes = np.flatnonzero(
            (forest.elements == 1) & (forest.lengths >= side.min_length) & (forest.lengths <= side.max_length)
        )
        starts, steps = forest.spell(nodes)
        elements, suits = Baskets.of(starts, steps >> 1), np.zeros(len(forest.counts), bool)
        suits[nodes] = elements.holding(side.required(vocabulary))
        for item in side.excluded(vocabulary):
            suits[nodes] &= ~elements.holding([item])
        return suits
