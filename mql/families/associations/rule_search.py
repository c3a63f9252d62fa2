"""Which rules of some baskets qualify: all of them, or the first by count, by leverage or by value."""

import math
import threading
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mql.binder.options import Amount
from mql.families.associations.search import ItemsetSearch
from mql.families.associations.utility import mine_by_value
from mql.kernels.fisher import p_values
from mql.kernels.itemsets import rule_tests
from mql.kernels.itemsets.listing import list_itemsets
from mql.kernels.itemsets.model import UNBOUNDED, Baskets, LevelTrace, Splits, WantedItemsets
from mql.kernels.itemsets.rules import RULE, RuleFilter, leverage_of, split_itemsets
from mql.kernels.itemsets.subsets import ItemsetTable
from mql.kernels.job import Array, Job, LimitError
from mql.mining.patterns.measures import strongest_first
from mql.mining.patterns.small_partitions import JoinedPartitions

# A p-value that equals the threshold may be computed a few roundings above it.
_ROUNDING = 1 + 1e-12
# So many look-ups in a table cost as much as one pattern that is listed.
_LOOK_UPS_A_PATTERN = 30
_FEW_ITEMSETS = 1000

# Rules, and the table that has their sides.
TabledRules = tuple[ItemsetTable, Array]


@dataclass
class RuleSearch:
    itemsets: ItemsetSearch
    joined: JoinedPartitions | None
    wanted: WantedItemsets
    splits: Splits
    # Productive, nonredundant or empty.
    kind: str
    # The chance to allow that any rule is kept by luck, or 0 for no test.
    alpha: float
    support: Amount | None
    # With a list to fill, the itemsets are found by Apriori.
    trace: list[LevelTrace] | None
    min_leverage: float = -math.inf

    # What the best rule of the wanted shape has reached, for the note on an empty result.
    best_confidence = best_lift = 0.0
    best_p_value = 1.0
    correction = ""

    def all(self) -> TabledRules:
        table, nodes = self._table(self.wanted)
        return table, self._in_order(self._split(table, nodes))

    def first_by_count(self, top: int) -> TabledRules:
        """Split the itemsets of highest count, taking more of them until they give enough rules."""
        size = 64
        while True:
            table, nodes = self._table(replace(self.wanted, top=size))
            by_count = nodes[np.argsort(-table.nodes["count"][nodes], kind="stable")]
            # The first is the required items alone, which a search by count does not count.
            asked = size + (not self.wanted.needs_values)
            rules = self._split(table, by_count[:asked], first=top)
            if len(rules) == top or len(by_count) < asked:
                return table, rules
            size = self._more_than(size)

    def first_by_value(self, top: int) -> TabledRules:
        """A rule has the value of its itemset."""
        size = max(top // 2, 1)
        while True:
            table, nodes = self._table(replace(self.wanted, top=size, is_by_value=True))
            rules = self._split(table, nodes)
            if len(rules) >= top or len(nodes) < size:
                return table, self._in_order(rules)
            size = self._more_than(size)

    def first_by_leverage(self, top: int) -> TabledRules:
        """The threshold on the count falls in steps, until no rarer rule could have the leverage of the last one."""
        least, total = np.array([self.min_leverage]), self.itemsets.size
        min_count = min(total // 2, int(np.sort(self.itemsets.counts)[-2:].min(initial=total)))
        while True:
            wanted = replace(self.wanted, min_count=max(min_count, self._least_count(least[0])))
            table, nodes = self._table(wanted)
            if not self.support:
                self._check_splits(table.nodes["length"][nodes])
            rules = self._split(table, nodes, leaders=_LeadingLeverages(top, total, least))
            if wanted.min_count <= self._least_count(least[0]):
                return table, self._in_order(rules[_leverages(rules, total) >= least[0]])
            min_count = wanted.min_count * (2 if len(nodes) < _FEW_ITEMSETS else 3) // 4

    def given(self, lhs: Baskets, rhs: Baskets, with_subsets: bool) -> tuple[ItemsetTable | None, Array]:
        """Some rules with their counts, whatever those are."""
        rules, sides, table = np.zeros(lhs.size, RULE), (lhs.joined(rhs), lhs, rhs), None
        if with_subsets:
            table, nodes = self.itemsets.table_of(*sides)
            rules["lhs"], rules["rhs"] = nodes[1:]
            counts = [table.nodes["count"][own].clip(0) for own in nodes]
        else:
            counts = list(map(self.itemsets.count, sides))
        rules["count"], rules["lhs_count"], rules["rhs_count"] = counts
        return table, rules

    def improvements(self, table: ItemsetTable, rules: Array) -> Array:
        if (2.0 ** table.nodes["length"][rules["lhs"]]).sum() > 10 * _LOOK_UPS_A_PATTERN * self._job.max_patterns:
            hint = "shorten them, as in HAVING len(lhs) <= 5, or raise SUPPORT; or SET max_patterns higher"
            raise LimitError(
                "the left sides have too many subsets to work out improvement", hint, code="too_many_patterns"
            )
        return self._in_parts(
            rules, lambda some: rule_tests.improvements(self._job, table, some, self._totals(table, some))
        )

    def productive_p_values(self, table: ItemsetTable, rules: Array) -> Array:
        return self._in_parts(
            rules, lambda some: rule_tests.largest_p_values(table, some, self._totals(table, some), 1.0)
        )

    @property
    def _job(self) -> Job:
        return self.itemsets.job

    def _in_parts(self, rules: Array, work: RuleFilter) -> Array:
        parts = [rules[start : start + 4096] for start in range(0, len(rules), 4096)]
        return np.concatenate([np.empty(0), *self._job.map("measuring rules", work, parts)])

    def _in_order(self, rules: Array) -> Array:
        job, taken = self._job, np.empty_like(rules)
        order = strongest_first(rules["count"], rules["lhs_count"])
        parts = [slice(*part) for part in job.ranges(len(order), 1 << 16)]
        job.map("ordering rules", lambda part: np.take(rules, order[part], out=taken[part], mode="clip"), parts)
        return taken

    def _more_than(self, size: int) -> int:
        self._job.check_patterns(size + 1, "itemsets")
        return min(4 * size, self._job.max_patterns)

    def _least_count(self, leverage: float) -> int:
        """Neither side is rarer than the rule, so a rule of support s has a leverage of at most s * (1 - s)."""
        total, count = self.itemsets.size, self.wanted.min_count
        if leverage > 0.25:
            return total + 1
        if leverage > 0:
            count = max(count, math.ceil(total * 2 * leverage / (1 + math.sqrt(1 - 4 * leverage)) * (1 - 1e-6)))
        if self.kind == "productive" and not self.joined:
            count = max(count, rule_tests.least_productive_count(self.alpha, int(self._item_counts[0]), total))
        return count

    def _check_splits(self, lengths: Array) -> None:
        most = min(self.splits.lhs_lengths[1], self.splits.rhs_lengths[1])
        sides = 1 if most < max(self.splits.lhs_lengths[1], self.splits.rhs_lengths[1]) else 2
        splits = sum(
            number * min(sides * sum(math.comb(length, taken) for taken in range(min(length, most) + 1)), 2**length)
            for length, number in enumerate(np.bincount(lengths).tolist())
        )
        if splits > _LOOK_UPS_A_PATTERN * self._job.max_patterns:
            self._job.check_patterns(splits, "rules")

    def _table(self, wanted: WantedItemsets) -> tuple[ItemsetTable, Array]:
        """And the nodes of the wanted itemsets."""
        wanted = replace(wanted, min_count=max(wanted.min_count, self._least_count(self.min_leverage)))
        search = self.itemsets
        if self.trace:
            self.trace.clear()
        if not wanted.needs_values:
            table = search.mine_with_subsets(wanted, self.trace)
            return table, np.arange(table.first_wanted, len(table.nodes))
        shortest = self.splits.lhs_lengths[0] + self.splits.rhs_lengths[0]
        forest = mine_by_value(search, replace(wanted, min_length=shortest)).forest
        table, (nodes,) = search.table_of(
            Baskets.of(*list_itemsets(self._job, forest, search.counts, search.size, None).items)
        )
        return table, np.sort(nodes).astype(np.int64)

    def _split(
        self, table: ItemsetTable, nodes: Array, first: int = 0, leaders: "_LeadingLeverages | None" = None
    ) -> Array:
        filters: list[RuleFilter] = []
        may_be_lhs = np.empty(0, bool)
        if self.kind:
            may_be_lhs = rule_tests.generators(self._job, table)
            if table.nodes["length"][may_be_lhs].max() < self.splits.lhs_lengths[0]:
                nodes = nodes[:0]
            filters.append(partial(self._is_productive if self.kind == "productive" else self._improves, table))
        if self.alpha and self.kind != "productive":
            filters.append(self._significance_filter(table))
        least = leaders.least if leaders else np.array([self.min_leverage])
        rules, self.best_confidence, self.best_lift = split_itemsets(
            self._job, table, nodes, self.splits, may_be_lhs, [*filters, leaders] if leaders else filters, first, least
        )
        return rules

    def _own(self, by_item: Array, table: ItemsetTable, rules: Array) -> Array:
        """For each rule, a figure of its partition. Joined partitions have one for each item, and others just one."""
        return by_item[table.ranked[table.nodes["item"][rules["lhs"]]]] if self.joined else by_item.repeat(len(rules))

    def _by_partition(self, items: Array, weights: Array) -> Array:
        """Sums, in the form that `_own` takes."""
        if not self.joined:
            return weights.sum(keepdims=True)
        partitions = self.joined.partitions
        return np.bincount(partitions[items], weights, partitions.max(initial=0) + 1)[partitions]

    @cached_property
    def _sizes(self) -> Array:
        return self.joined.totals if self.joined else np.array([self.itemsets.size])

    @cached_property
    def _item_counts(self) -> Array:
        items = np.flatnonzero(self.itemsets.counts)
        return self._by_partition(items, np.ones(len(items)))

    def _totals(self, table: ItemsetTable, rules: Array) -> Array:
        return self._own(self._sizes, table, rules)

    def _improves(self, table: ItemsetTable, rules: Array) -> Array:
        return rule_tests.improvements(self._job, table, rules, self._totals(table, rules), only_signs=True) > 0

    def _is_productive(self, table: ItemsetTable, rules: Array) -> Array:
        item_counts, lengths = self._own(self._item_counts, table, rules), table.nodes["length"][rules["lhs"]]
        limits = rule_tests.critical_values(self.alpha, item_counts, lengths) * _ROUNDING
        return rule_tests.largest_p_values(table, rules, self._totals(table, rules), limits) <= limits

    def _significance_filter(self, table: ItemsetTable) -> RuleFilter:
        tested = self._rules_tested(table)
        thresholds = self.alpha / np.maximum(tested, 1)
        if not self.joined:
            self.correction = f"; {tested[0]:,.0f} rules tested, so p_value <= {thresholds[0]:.3g}"

        def rule_filter(rules: Array) -> Array:
            found = p_values(rules["count"], rules["lhs_count"], rules["rhs_count"], self._totals(table, rules))
            self.best_p_value = min(self.best_p_value, found.min(initial=1))
            return found <= self._own(thresholds, table, rules) * _ROUNDING

        return rule_filter

    def _rules_tested(self, table: ItemsetTable) -> Array:
        """Bonferroni's correction counts every rule that meets SUPPORT, whatever HAVING has cut from the search."""
        assert self.support is not None
        sizes, places = np.unique(self._sizes, return_inverse=True)
        min_counts = np.array([self.support.at_least(size) for size in sizes.tolist()], np.int64)[places]
        everything = WantedItemsets(int(min_counts.min(initial=UNBOUNDED)), conflicts=self.wanted.conflicts)
        ranked, nodes = table.ranked, table.nodes[1:]
        if self.wanted != everything:
            _, ranked, pieces = self.itemsets.mine(everything)
            nodes = np.concatenate(pieces)[1:]
        items = ranked[nodes["item"]]
        is_frequent = nodes["count"] >= (min_counts[items] if self.joined else min_counts)
        return self._by_partition(items, is_frequent * (2.0 ** nodes["length"] - 2))


class _LeadingLeverages:
    """A filter that raises `least[0]` to the leverage of the last of the best rules that it has seen."""

    def __init__(self, top: int, total: int, least: Array) -> None:
        self._top, self._total, self.least = top, total, least
        self._best, self._lock = np.empty(0), threading.Lock()

    def __call__(self, rules: Array) -> Array:
        leverages = _leverages(rules, self._total)
        with self._lock:
            self._best = np.append(self._best, leverages)
            if len(self._best) >= self._top:
                self._best = np.partition(self._best, -self._top)[-self._top :]
                self.least[0] = max(self.least[0], self._best[0])
        return leverages >= float(self.least[0])


def _leverages(rules: Array, total: int) -> Array:
    count, lhs_count = rules["count"].astype(np.int64), rules["lhs_count"].astype(np.int64)
    return np.asarray(leverage_of(count, lhs_count, rules["rhs_count"], total))
