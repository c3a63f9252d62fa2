"""MINE [NONREDUNDANT] RULES."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mql.binder.spec import typed
from mql.data.arrow import from_numpy, list_array
from mql.data.types import DOUBLE, Column, SqlType
from mql.families.associations.itemsets import AssociationMiner
from mql.families.associations.model import fitted_rules
from mql.kernels.itemsets.model import UNBOUNDED, Splits, WantedItemsets
from mql.kernels.job import Array, Job
from mql.mining.models import Fitted
from mql.mining.patterns.measures import rule_measures, strongest_first
from mql.mining.patterns.partitioned import PatternArrays
from mql.mining.patterns.spec import RULE_COLUMNS

if TYPE_CHECKING:
    from mql.kernels.itemsets.rules import RuleFilter
    from mql.kernels.itemsets.subsets import ItemsetTable

# A p-value that equals the threshold may be computed a few roundings above it.
_ROUNDING = 1 + 1e-12


class MineRules(AssociationMiner):
    noun = "rules"
    pattern_columns = 2
    sides = ("lhs", "rhs")

    # What the best rule of the wanted shape reached in the last search.
    _best_confidence = _best_lift = 0.0
    _best_p_value = 1.0
    _correction = ""

    def result_columns(self, item_list: SqlType) -> list[Column]:
        tested = [Column("p_value", DOUBLE)] if self.options["SIGNIFICANCE"] else []
        return [*typed(RULE_COLUMNS, lhs=item_list, rhs=item_list), *tested, *self.value_columns]

    def measures(self) -> Sequence[str]:
        return "count", "support", "confidence", "lift"

    def description(self) -> str:
        given = [
            f"{name} {self.options[name]}" for name in ("SUPPORT", "CONFIDENCE", "SIGNIFICANCE") if self.options[name]
        ]
        kind = "nonredundant rules" if "nonredundant" in self.command.clauses else "rules"
        return kind + (f" with {' '.join(given)}" if given else "") + f", {self.method}"

    def needs_support(self) -> str:
        return "SIGNIFICANCE" if self.options["SIGNIFICANCE"] else ""

    def fit(self) -> Fitted:
        return fitted_rules(self.run(), self.command, self.input)

    def search(self, top: int, min_count: int) -> PatternArrays:
        from mql.kernels.itemsets.subsets import spell

        (wanted, splits), job = self._shape(min_count), self.context.job
        if splits.min_lift > self.total / min_count:  # No rule has a lift above 1 / support.
            wanted = replace(wanted, min_count=self.total + 1)
        table, rules = self._first_rules(wanted, splits, top) if top else self._all_rules(wanted, splits)
        labels = self.data.vocabulary.labels
        sides = [list_array(*spell(job, table, np.ascontiguousarray(rules[side]), labels)) for side in self.sides]
        return self._measured(sides, rules)

    def recount(self, patterns: PatternArrays) -> PatternArrays:
        from mql.kernels.itemsets.rules import RULE

        rules, (lhs, rhs) = np.zeros(len(patterns[0]), RULE), map(self.data.vocabulary.itemsets, patterns)
        rules["count"], rules["lhs_count"], rules["rhs_count"] = map(self.counts, (lhs.joined(rhs), lhs, rhs))
        order = strongest_first(rules["count"], np.maximum(rules["lhs_count"], 1))
        return self._measured([side.take(from_numpy(order)) for side in patterns], rules[order])

    def explain_search(self) -> None:
        self.step.detail += self._correction
        super().explain_search()

    def _measured(self, sides: PatternArrays, rules: Array) -> PatternArrays:
        job, totals = self.context.job, self.totals(sides[0])
        arrays = [*sides, *rule_measures(job, rules["count"], rules["lhs_count"], rules["rhs_count"], totals)]
        if self.options["SIGNIFICANCE"]:
            from mql.kernels.itemsets.rules import p_values

            arrays.append(from_numpy(job.run("testing rules", lambda: p_values(rules, totals))))
        return [*arrays, *self.values(*sides)]

    def nearest_miss(self, min_count: int) -> str:
        shape = self._shape(1)
        if 0 < self._best_confidence < shape[1].min_confidence:
            return f"the best confidence at this support is {self._best_confidence:.3g}"
        if 0 < self._best_lift < shape[1].min_lift:
            return f"the best lift at this support and confidence is {self._best_lift:.3g}"
        if self._best_p_value < 1:
            return f"the best p_value is {self._best_p_value:.3g}, too high for the number of rules tested"
        pair = self.best_itemset(replace(shape[0], min_length=2, top=1))
        if pair is None:
            return "no basket holds two items" + (" that meet HAVING" if self.constraints.pushed else "")
        unmet = ", but the other conditions leave none" if pair[1] >= min_count else ""
        return f"the best supported, from {pair[0]}, holds in {self.reach(pair[1])}{unmet}"

    def _shape(self, min_count: int) -> tuple[WantedItemsets, Splits]:
        """The itemsets to find and the splits to try."""
        lhs, rhs = (self.constraints.sides[name] for name in self.sides)
        left, right = lhs.required(self.data.vocabulary), rhs.required(self.data.vocabulary)
        splits = Splits(
            min_confidence=max(self.options["CONFIDENCE"], self.constraints.least["confidence"]),
            min_lift=float(self.constraints.least["lift"]),
            lhs_lengths=(lhs.min_length, lhs.max_length),
            rhs_lengths=(rhs.min_length, rhs.max_length),
            not_in_lhs=lhs.excluded(self.data.vocabulary) | right,
            not_in_rhs=rhs.excluded(self.data.vocabulary) | left,
        )
        longest = min(lhs.max_length + rhs.max_length, UNBOUNDED)
        return WantedItemsets(
            min_count,
            max_length=longest,
            required=left | right,
            excluded=splits.not_in_lhs & splits.not_in_rhs,
            conflicts=self.data.conflicts,
        ), splits

    def _all_rules(self, wanted: WantedItemsets, splits: Splits) -> tuple["ItemsetTable", Array]:
        table = self.itemset_search.mine_with_subsets(wanted, self.new_trace())
        rules = self._split(table, np.arange(table.first_wanted, len(table.nodes)), splits, 0, wanted)
        return table, _taken(self.context.job, rules, strongest_first(rules["count"], rules["lhs_count"]))

    def _first_rules(self, wanted: WantedItemsets, splits: Splits, top: int) -> tuple["ItemsetTable", Array]:
        """Split the itemsets of highest count, taking more of them until they give enough rules."""
        job, itemsets = self.context.job, 64
        while True:
            table = self.itemset_search.mine_with_subsets(replace(wanted, top=itemsets), self.new_trace())
            # The first of these is the required items alone, which the search does not count.
            by_count = np.argsort(-table.nodes["count"][table.first_wanted :], kind="stable")[: itemsets + 1]
            rules = self._split(table, table.first_wanted + by_count, splits, top, wanted)
            if len(rules) == top or len(by_count) <= itemsets:
                return table, rules
            job.check_patterns(itemsets + 1, "itemsets")
            itemsets = min(4 * itemsets, job.max_patterns)

    def _split(
        self, table: "ItemsetTable", itemsets: Array, splits: Splits, first: int, wanted: WantedItemsets
    ) -> Array:
        from mql.kernels.itemsets.rules import split_itemsets

        filters: list[RuleFilter] = []
        may_be_lhs = np.empty(0, bool)
        if "nonredundant" in self.command.clauses:
            from mql.kernels.itemsets.rules import generators, nonredundant

            may_be_lhs = generators(self.context.job, table)
            if table.nodes["length"][may_be_lhs].max() < splits.lhs_lengths[0]:
                itemsets = itemsets[:0]
            filters.append(partial(nonredundant, self.context.job, table))
            if self.joined:  # The table has the base rate of a right side among the baskets of all the partitions.
                filters.append(partial(self._has_lift, table))
        if self.options["SIGNIFICANCE"]:
            filters.append(self._significance_filter(table, wanted))
        rules, self._best_confidence, self._best_lift = split_itemsets(
            self.context.job, table, itemsets, splits, may_be_lhs, filters, first
        )
        return rules

    def _totals_of(self, table: "ItemsetTable", rules: Array) -> int | Array:
        return self.joined.totals[_an_item(table, rules)] if self.joined else self.total

    def _has_lift(self, table: "ItemsetTable", rules: Array) -> Array:
        expected = rules["lhs_count"].astype(np.int64) * rules["rhs_count"]
        return rules["count"].astype(np.int64) * self._totals_of(table, rules) > expected

    def _significance_filter(self, table: "ItemsetTable", wanted: WantedItemsets) -> "RuleFilter":
        from mql.kernels.itemsets.rules import p_values

        tested = self._rules_tested(table, wanted)
        thresholds = self.options["SIGNIFICANCE"] / np.maximum(tested, 1)
        if not self.joined:
            self._correction = f"; {tested[0]:,.0f} rules tested, so p_value <= {thresholds[0]:.3g}"

        def rule_filter(rules: Array) -> Array:
            found = p_values(rules, self._totals_of(table, rules))
            self._best_p_value = min(self._best_p_value, found.min(initial=1))
            return found <= thresholds[_an_item(table, rules) if self.joined else 0] * _ROUNDING

        return rule_filter

    def _rules_tested(self, table: "ItemsetTable", wanted: WantedItemsets) -> Array:
        """Bonferroni's correction counts every rule that meets SUPPORT, whatever HAVING has cut from the search.

        For joined partitions, there is a number for each item: that of its partition.
        """
        assert self.support is not None
        sizes, places = np.unique(self.joined.totals if self.joined else [self.total], return_inverse=True)
        min_counts = np.array([self.support.at_least(size) for size in sizes.tolist()], np.int64)[places]
        everything = WantedItemsets(int(min_counts.min(initial=UNBOUNDED)), conflicts=self.data.conflicts)
        ranked, nodes = table.ranked, table.nodes[1:]
        if wanted != everything:
            _, ranked, pieces = self.itemset_search.mine(everything)
            nodes = np.concatenate(pieces)[1:]
        splits = 2.0 ** nodes["length"] - 2
        if not self.joined:
            return splits.sum(keepdims=True)
        items, partitions = ranked[nodes["item"]], self.joined.partitions
        splits *= nodes["count"] >= min_counts[items]
        return np.bincount(partitions[items], splits, partitions.max(initial=0) + 1)[partitions]


def _an_item(table: "ItemsetTable", rules: Array) -> Array:
    return table.ranked[table.nodes["item"][rules["lhs"]]]


def _taken(job: Job, rules: Array, order: Array) -> Array:
    taken = np.empty_like(rules)
    parts = [slice(*part) for part in job.ranges(len(order), 1 << 16)]
    job.map("ordering rules", lambda part: np.take(rules, order[part], out=taken[part], mode="clip"), parts)
    return taken
