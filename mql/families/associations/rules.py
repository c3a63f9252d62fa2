"""MINE [DISTINCT] [PRODUCTIVE | NONREDUNDANT] RULES."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.binder.spec import typed
from mql.data.arrow import defined, from_numpy, list_array, to_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column, SqlType
from mql.families.associations.itemsets import AssociationMiner
from mql.families.associations.model import fitted_rules
from mql.families.associations.spec import FURTHER_MEASURES
from mql.kernels.itemsets.model import UNBOUNDED, Splits, WantedItemsets
from mql.kernels.job import Array
from mql.mining.models import Fitted
from mql.mining.patterns.measures import asked_for, interest_measure, rule_measures, strongest_first
from mql.mining.patterns.partitioned import PatternArrays
from mql.mining.patterns.spec import RULE_COLUMNS

if TYPE_CHECKING:
    from mql.families.associations.rule_search import RuleSearch
    from mql.kernels.itemsets.subsets import ItemsetTable

_PRODUCTIVE_SIGNIFICANCE = 0.05
_P_VALUE = Column("p_value", DOUBLE)


class MineRules(AssociationMiner):
    noun = "rules"
    pattern_columns = 2
    sides = ("lhs", "rhs")

    _last_search: "RuleSearch"

    def result_columns(self, item_list: SqlType) -> list[Column]:
        return [*typed(RULE_COLUMNS, lhs=item_list, rhs=item_list), *self._added_columns]

    def measures(self) -> Sequence[str]:
        return "count", "support", "confidence", "lift", *self.bounding_measures()

    def bounding_measures(self) -> Sequence[str]:
        if self._is_corrected:
            return ()
        # Small partitions that are searched together cannot obey a bound on leverage.
        leverage = () if self.is_partitioned and self.support else ("leverage",)
        return *leverage, *super().bounding_measures()

    def can_join_partitions(self) -> bool:
        return super().can_join_partitions() and "leverage" not in self.constraints.least

    def description(self) -> str:
        given = [
            f"{name} {self.options[name]}" for name in ("SUPPORT", "CONFIDENCE", "SIGNIFICANCE") if self.options[name]
        ]
        kind = " ".join(filter(None, ["distinct" if self._is_distinct else "", self._kind, "rules"]))
        return kind + (f" with {' '.join(given)}" if given else "") + f", {self.method}"

    def needs_support(self) -> str:
        return "SIGNIFICANCE" if self._is_corrected else super().needs_support()

    def fit(self) -> Fitted:
        return fitted_rules(self.run(), self.command, self.input)

    def search(self, top: int, min_count: int) -> PatternArrays:
        from mql.kernels.itemsets.subsets import spell

        search = self._last_search = self._search(min_count)
        ways = {"count": search.first_by_count, "leverage": search.first_by_leverage, "value": search.first_by_value}
        table, rules = ways[self.ranking](top) if top else search.all()
        job, labels = self.job, self.data.vocabulary.labels
        sides = [list_array(*spell(job, table, np.ascontiguousarray(rules[side]), labels)) for side in self.sides]
        return self._measured(search, sides, table, rules)

    def recount(self, patterns: PatternArrays) -> PatternArrays:
        search, (lhs, rhs) = self._search(1), map(self.data.vocabulary.itemsets, patterns)
        with_subsets = self._kind == "productive" or any(name == "improvement" for name, _ in self._added_columns)
        table, rules = search.given(lhs, rhs, with_subsets)
        order = strongest_first(rules["count"], np.maximum(rules["lhs_count"], 1))
        return self._measured(search, [side.take(from_numpy(order)) for side in patterns], table, rules[order])

    def chosen(self, rows: Rows) -> Rows:
        return rows.take(self.places_chosen(rows)) if self._is_distinct else super().chosen(rows)

    def places_chosen(self, rows: Rows) -> Array:
        places = super().places_chosen(rows)
        if not self._is_distinct:
            return places
        keys = len(self.columns) - len(self.own_columns)
        sides = rows.select(range(keys + 2)).take(places)
        columns = [Column(f"c{at}", kind) for at, (_, kind) in enumerate(sides.columns)]
        numbered = Rows.of(
            [*columns, Column("turn", BIGINT)], [*sides.table.columns, from_numpy(np.arange(len(sides)))]
        )
        items = f"c{keys} || c{keys + 1}"
        if self.input.item_type.is_text:  # As bytes, so that no collation takes two items for one.
            items = f"[encode(item) FOR item IN {items}]"
        same = ", ".join([*(name for name, _ in columns[:keys]), f"list_sort({items})"])
        firsts = self.context.database.run(
            f"SELECT min(turn) FROM ({self.context.workspace.view(numbered)}) GROUP BY {same}"
        )
        return np.sort(places[to_numpy(firsts.table.column(0))])

    def explain_search(self) -> None:
        self.step.detail += self._last_search.correction
        super().explain_search()

    def nearest_miss(self, min_count: int) -> str:
        search = self._last_search
        if 0 < search.best_confidence < search.splits.min_confidence:
            return f"the best confidence at this support is {search.best_confidence:.3g}"
        if 0 < search.best_lift < search.splits.min_lift:
            return f"the best lift at this support and confidence is {search.best_lift:.3g}"
        if search.best_p_value < 1:
            return f"the best p_value is {search.best_p_value:.3g}, too high for the number of rules tested"
        if (
            self._kind == "productive"
            and search.best_lift
            and not self.constraints.least.keys() & {"leverage", "value"}
        ):
            return "in none does every item on the left add more than chance could, among so many baskets and items"
        pair = self.best_itemset(replace(self._shape(1)[0], min_length=2, top=1))
        if pair is None:
            return "no basket holds two items" + (" that meet HAVING" if self.constraints.pushed else "")
        unmet = ", but the other conditions leave none" if pair[1] >= min_count else ""
        return f"the best supported, from {pair[0]}, holds in {self.reach(pair[1])}{unmet}"

    @property
    def _kind(self) -> str:
        return next((kind for kind in ("productive", "nonredundant") if kind in self.command.clauses), "")

    @property
    def _is_distinct(self) -> bool:
        return "distinct" in self.command.clauses

    @property
    def _is_corrected(self) -> bool:
        """Whether the test of a rule allows for the number of all the frequent ones."""
        return bool(self.options["SIGNIFICANCE"]) and self._kind != "productive"

    @cached_property
    def _added_columns(self) -> list[Column]:
        tested = [_P_VALUE] if self.options["SIGNIFICANCE"] or self._kind == "productive" else []
        further = asked_for(self.command, self.options, self.input.source.partition.columns, FURTHER_MEASURES)
        return [*tested, *self.value_columns, *(measure for measure in further if measure not in tested)]

    def _search(self, min_count: int) -> "RuleSearch":
        from mql.families.associations.rule_search import RuleSearch

        wanted, splits = self._shape(min_count)
        if splits.min_lift > self.total / min_count:  # No rule has a lift above 1 / support.
            wanted = replace(wanted, min_count=self.total + 1)
        return RuleSearch(
            self.itemset_search,
            self.joined,
            self.with_values(wanted),
            splits,
            self._kind,
            self.options["SIGNIFICANCE"] or (_PRODUCTIVE_SIGNIFICANCE if self._kind == "productive" else 0),
            self.support,
            self.new_trace(),
            self.constraints.least.get("leverage", -math.inf),
        )

    def _measured(
        self, search: "RuleSearch", sides: PatternArrays, table: "ItemsetTable | None", rules: Array
    ) -> PatternArrays:
        job, totals = self.job, self.totals(sides[0])
        counts = rules["count"], rules["lhs_count"], rules["rhs_count"]

        def added(name: str) -> pa.Array:
            if name == "value":
                return self.values(*sides)[0]
            if table and name == "improvement":
                return defined(search.improvements(table, rules))
            if table and name == "p_value" and self._kind == "productive":
                return from_numpy(search.productive_p_values(table, rules))
            return interest_measure(job, name, *counts, totals)

        return [*sides, *rule_measures(job, *counts, totals), *(added(name) for name, _ in self._added_columns)]

    def _shape(self, min_count: int) -> tuple[WantedItemsets, Splits]:
        """The itemsets to find and the splits to try."""
        lhs, rhs = (self.constraints.sides[name] for name in self.sides)
        left, right = lhs.required(self.data.vocabulary), rhs.required(self.data.vocabulary)
        longest_rhs = min(rhs.max_length, 1) if self._kind == "productive" else rhs.max_length
        splits = Splits(
            min_confidence=float(max(self.options["CONFIDENCE"], self.constraints.least["confidence"])),
            min_lift=float(self.constraints.least["lift"]),
            lhs_lengths=(lhs.min_length, lhs.max_length),
            rhs_lengths=(rhs.min_length, longest_rhs),
            not_in_lhs=lhs.excluded(self.data.vocabulary) | right,
            not_in_rhs=rhs.excluded(self.data.vocabulary) | left,
        )
        return WantedItemsets(
            min_count,
            max_length=min(lhs.max_length + longest_rhs, UNBOUNDED),
            required=left | right,
            excluded=splits.not_in_lhs & splits.not_in_rhs,
            conflicts=self.data.conflicts,
        ), splits
