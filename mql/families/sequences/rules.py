"""MINE RULES with SEQUENCE BY.

A sequential rule predicts a frequent sequence's last element from all that comes before it.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.spec import typed
from mql.data.arrow import defined, from_numpy, to_numpy
from mql.data.rows import Rows
from mql.data.types import Column, SqlType
from mql.families.sequences.events import as_lists, as_steps, duration_type
from mql.families.sequences.operator import SequenceMiner
from mql.families.sequences.spec import FURTHER_MEASURES
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Array
from mql.kernels.sequences.model import GapLimits, NestedLists, StepLists, WantedSequences
from mql.mining.patterns.measures import asked_for, interest_measure, rule_measures, strongest_first
from mql.mining.patterns.partitioned import PatternArrays
from mql.mining.patterns.spec import RULE_COLUMNS, RULE_MEASURES

if TYPE_CHECKING:
    from mql.families.sequences.rates import Followed
    from mql.kernels.sequences.followers import RuleTree
    from mql.kernels.sequences.forest import SequenceForest

_LHS_LENGTH, _LHS_ITEMS = "len(lhs)", "len(flatten(lhs))"
# These need the groups divided four ways, by whether they hold each side.
_OF_FOUR_CELLS = {"odds_ratio", "relative_risk", "phi", "chi_squared", "p_value"}
# These would compare a chance within the limits with one at any time, or take `count` for all groups with both sides.
_NULL_UNDER_LIMITS = {"leverage", "conviction", "certainty", "zhang", "jaccard", "imbalance", *_OF_FOUR_CELLS}


class MineSequenceRules(SequenceMiner):
    noun = "rules"
    pattern_columns = 2
    sides = (_LHS_LENGTH, _LHS_ITEMS, "rhs")

    _best_confidence = _best_lift = 0.0

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return [*typed(RULE_COLUMNS, lhs=item_list.list_of(), rhs=item_list), *self._added_columns]

    def description(self) -> str:
        return f"sequential rules, {self.method}{self.terms()}"

    def measures(self) -> Sequence[str]:
        return "count", "support", "confidence", "lift"

    def needs_support(self) -> str:
        return ""

    def run(self) -> Rows:
        named = {
            name for clause in ("having", "order_by") for part in self.command.parts(clause) for name in part.names()
        }
        for name in sorted(named & _NULL_UNDER_LIMITS) if self._is_limited else ():
            self.context.note(f"{name} is NULL under a limit on gaps, where it would mislead; use lift or rate")
        return super().run()

    def search(self, top: int, min_count: int) -> PatternArrays:
        elements, before_last, last = (self.constraints.sides[name].max_length for name in self.sides)
        wanted = WantedSequences(min_count, max_elements=elements + 1, max_before=before_last, max_last=last)
        if top:
            forest, chosen = self.first_by_count(wanted, top, self._qualifying_with_lift)
        else:
            chosen = self._qualifying(forest := self.grow(wanted))
        before, alone = forest.halves
        if not top:
            chosen = chosen[strongest_first(forest.counts[chosen].astype(np.int64), forest.counts[before[chosen]])]
        followed = self._follow(_tree(forest, chosen), self._has_delay) if self._needs_rates else None
        if followed and self._least_lift_by_rate:
            kept = self._meets_lift(followed)
            chosen, followed = chosen[kept], followed.only(kept)
        self.job.check_memory(24 * forest.lengths[chosen].sum())
        lhs, rhs = (as_lists(forest.spell(nodes[chosen], self.data.vocabulary.labels)) for nodes in (before, alone))
        counts = forest.counts[chosen], forest.counts[before[chosen]], forest.counts[alone[chosen]]
        return self._measured([lhs, rhs.flatten()], counts, followed)

    def recount(self, patterns: PatternArrays) -> PatternArrays:
        from mql.kernels.sequences.followers import RuleTree

        lhs, element = as_steps(patterns[0], self.data.vocabulary), self.data.vocabulary.itemsets(patterns[1])
        rhs = NestedLists(np.arange(element.size + 1), *element).as_steps()
        starts, steps = Baskets.of(*lhs).joined(Baskets.of(*rhs))
        wholes = StepLists(starts.copy(), steps.astype(np.int64))
        counts, lhs_counts, rhs_counts = self.counts(wholes, lhs, rhs)
        order = strongest_first(counts, np.maximum(lhs_counts, 1))
        sides, ordered = (
            [side.take(from_numpy(order)) for side in patterns],
            (counts[order], lhs_counts[order], rhs_counts[order]),
        )
        followed = (
            self._follow(RuleTree.of(wholes, lhs, rhs).only(order), self._has_delay) if self._needs_rates else None
        )
        return self._measured(sides, ordered, followed)

    def nearest_miss(self, min_count: int) -> str:
        if self._best_lift:
            return f"the best lift at this support and confidence is {self._best_lift:.3g}"
        if self._best_confidence:
            return f"the best confidence at this support is {self._best_confidence:.3g}"
        return self.best_sequence(2, min_count)

    @cached_property
    def _added_columns(self) -> list[Column]:
        asked = asked_for(self.command, self.options, self.input.source.partition.columns, FURTHER_MEASURES)
        return typed(asked, delay=duration_type(self.time_type))

    @property
    def _is_limited(self) -> bool:
        return self.limits != GapLimits()

    @property
    def _has_delay(self) -> bool:
        return any(name == "delay" for name, _ in self._added_columns)

    @property
    def _needs_rates(self) -> bool:
        return self._is_limited or any(name in ("rate", "delay") for name, _ in self._added_columns)

    @property
    def _least_lift_by_rate(self) -> float:
        return self.constraints.least["lift"] if self._is_limited else 0

    def _follow(self, tree: "RuleTree", with_delays: bool) -> "Followed":
        from mql.families.sequences.rates import follow

        return follow(self.data, self.limits, tree, self.joined.partitions if self.joined else None, with_delays)

    def _measured(
        self, sides: PatternArrays, counts: tuple[Array, Array, Array], followed: "Followed | None"
    ) -> PatternArrays:
        job, totals = self.job, self.totals(sides[0])
        usual = dict(zip((name for name, _ in RULE_MEASURES), rule_measures(job, *counts, totals), strict=True))

        def measure(name: str) -> pa.Array:
            if self._is_limited and name in _NULL_UNDER_LIMITS:
                return pa.nulls(len(sides[0]), pa.float64())
            if followed and name == "lift" and self._is_limited:
                return defined(followed.lifts())
            if followed and name in ("rate", "delay"):
                return followed.rates() if name == "rate" else followed.delays(self.time_type)
            if name in _OF_FOUR_CELLS:
                # Groups with the sides in the wrong order count for each alone, which can leave a cell below 0.
                fewest = counts[1].astype(np.int64) + counts[2] - totals
                values = interest_measure(job, name, np.maximum(counts[0], fewest), *counts[1:], totals)
                return defined(np.where(counts[0] < fewest, np.nan, to_numpy(values, np.nan)))
            return usual[name] if name in usual else interest_measure(job, name, *counts, totals)

        return [*sides, *(measure(name) for name, _ in self.own_columns[2:])]

    def _meets_lift(self, followed: "Followed") -> Array:
        lifts = followed.lifts()
        self._best_lift = max(self._best_lift, lifts.max(initial=0))
        return lifts >= self._least_lift_by_rate

    def _qualifying_with_lift(self, forest: "SequenceForest") -> Array:
        nodes = self._qualifying(forest)
        if not self._least_lift_by_rate:
            return nodes
        return nodes[self._meets_lift(self._follow(_tree(forest, nodes), with_delays=False))]

    def _qualifying(self, forest: "SequenceForest") -> Array:
        """By all the pushed terms but a bound on lift under limits, which takes another pass."""
        (before, alone), counts, least = forest.halves, forest.counts.astype(np.int64), self.constraints.least
        elements, items = (self.constraints.sides[name].min_length for name in (_LHS_LENGTH, _LHS_ITEMS))
        is_long = (forest.elements > elements) & (forest.lengths[before] >= items)
        nodes = np.flatnonzero(is_long & self._suits_rhs(forest)[alone])
        confidences = counts[nodes] / counts[before[nodes]]
        self._best_confidence = confidences.max(initial=0)
        nodes = nodes[confidences >= max(self.options["CONFIDENCE"], least["confidence"])]
        if self._is_limited:
            return nodes
        return nodes[counts[nodes] * self.total / (counts[before[nodes]] * counts[alone[nodes]]) >= least["lift"]]

    def _suits_rhs(self, forest: "SequenceForest") -> Array:
        """True for each pattern of one element that HAVING allows as a right side."""
        side, vocabulary = self.constraints.sides["rhs"], self.data.vocabulary
        nodes = np.flatnonzero(
            (forest.elements == 1) & (forest.lengths >= side.min_length) & (forest.lengths <= side.max_length)
        )
        starts, steps = forest.steps(nodes)
        elements, suits = Baskets.of(starts, steps >> 1), np.zeros(len(forest.counts), bool)
        suits[nodes] = elements.holding(side.required(vocabulary))
        for item in side.excluded(vocabulary):
            suits[nodes] &= ~elements.holding([item])
        return suits


def _tree(forest: "SequenceForest", nodes: Array) -> "RuleTree":
    from mql.kernels.sequences.followers import RuleTree

    before, alone = forest.halves
    return RuleTree(forest.parents, forest.nodes["item"], nodes, before[nodes], alone[nodes])
