"""The terms of HAVING that a search can obey itself.

DuckDB parses the terms and works out their constants, so a pushed term means what it would as a filter.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from mql.data.expressions import Expression
from mql.data.query import Query
from mql.data.types import SqlType
from mql.kernels.itemsets.model import UNBOUNDED
from mql.plan.context import Context
from mql.plan.items import Vocabulary, select_items
from mql.plan.options import Amount

_LENGTH = ("len", "length", "array_length")
_CONTAINS = ("contains", "list_contains", "array_contains", "list_has", "array_has")


@dataclass
class Side:
    """What is known of one list column. Items are one-row tables from `select_items`."""

    min_length: int = 1
    max_length: int = UNBOUNDED
    holds: list[pa.Table] = field(default_factory=list)
    lacks: list[pa.Table] = field(default_factory=list)

    def required(self, vocabulary: Vocabulary) -> frozenset[int] | None:
        """The codes of the items that it must hold. None if no list can: one is unknown, or they are unsorted."""
        lists = [vocabulary.codes_of(items) for items in self.holds]
        if any(min(codes, default=0) < 0 or codes != sorted(set(codes)) for codes in lists):
            return None
        return frozenset(code for codes in lists for code in codes)

    def excluded(self, vocabulary: Vocabulary) -> frozenset[int]:
        return frozenset(code for items in self.lacks for code in vocabulary.codes_of(items) if code >= 0)


class Constraints:
    def __init__(
        self,
        context: Context,
        having: Query | None,
        item_type: SqlType,
        lists: Collection[str],
        measures: Collection[str],
    ) -> None:
        self._context, self._item_type, self._measures = context, item_type, measures
        self.sides = {name: Side() for name in lists}
        self.least: dict[str, float] = defaultdict(float)
        self.pushed: list[str] = []
        # Whether the search alone is enough, so that HAVING need not run as a filter.
        self.complete = True
        if having:
            whole = Expression.parse(context.database, having)
            for term in whole.conjuncts() if whole else []:
                if self._push(term):
                    self.pushed.append(term.sql(context.database).text)
                else:
                    self.complete = False
            self.complete &= whole is not None

    def min_count(self, support: Amount | None, total: int) -> int:
        amounts = [
            support or Amount(),
            Amount(share=self.least["support"]),
            Amount(number=math.ceil(min(self.least["count"], UNBOUNDED))),
        ]
        return max(amount.at_least(total) for amount in amounts)

    def _push(self, term: Expression) -> bool:
        if arguments := (term.negated or term).arguments_of(*_CONTAINS):
            return self._push_membership(arguments, negated=term.negated is not None)
        pushed = [self._push_comparison(*comparison) for comparison in term.comparisons()]
        self.complete &= all(pushed)
        return any(pushed)

    def _push_membership(self, arguments: Sequence[Expression], negated: bool) -> bool:
        side, item = self.sides.get(arguments[0].column), arguments[-1]
        if side is None or not item.is_constant:
            return False
        items = self._items(Query("[", item.sql(self._context.database), "]"))
        if items is not None:
            (side.lacks if negated else side.holds).append(items)
        return items is not None

    def _push_comparison(self, subject: Expression, operator: str, constant: Expression) -> bool:
        if subject.column in self.sides:
            items = self._items(constant.sql(self._context.database)) if operator == "=" else None
            if items is not None:
                self.sides[subject.column].holds.append(items)
                _bound_length(self.sides[subject.column], "=", len(items[0][0]))
            return items is not None

        measured = [argument.column for argument in subject.arguments_of(*_LENGTH)]
        is_length = len(measured) == 1 and measured[0] in self.sides
        if not is_length and (subject.column not in self._measures or operator not in (">", ">=", "=")):
            return False
        rows = self._context.database.run("SELECT ", constant.sql(self._context.database))
        ((value,),) = rows.tuples() if rows.columns[0].type.is_number else [(None,)]
        if value is None or not math.isfinite(value):
            return False
        if is_length:
            _bound_length(self.sides[measured[0]], operator, value)
            return True
        if subject.column == "count":
            least = math.floor(value) + 1 if operator == ">" else math.ceil(value)
        else:
            least = math.nextafter(float(value), math.inf) if operator == ">" else float(value)
        self.least[subject.column] = max(self.least[subject.column], least)
        self.complete &= operator != "="
        return True

    def _items(self, constant: Query) -> pa.Table | None:
        """A constant list as items. None if SQL would compare it as another type, or with NULL's logic."""
        database, list_type = self._context.database, self._item_type.list_of().sql
        items = Query("TRY_CAST(", constant, f" AS {list_type})")
        ((exact,),) = database.fetch(
            "SELECT list_count(items) = len(items) AND items::VARCHAR = constant::VARCHAR",
            *([" AND NOT list_contains(items, 'nan')"] if self._item_type.is_float else []),
            " FROM (SELECT ", items, " AS items, ", constant, " AS constant)",
        )  # fmt: skip
        if not exact:
            return None
        return database.run(f"SELECT {select_items('items', self._item_type)} FROM (SELECT ", items, " AS items)").table


def _bound_length(side: Side, operator: str, value: float) -> None:
    if operator in (">", ">=", "="):
        least = math.floor(value) + 1 if operator == ">" else math.ceil(value)
        side.min_length = max(side.min_length, min(least, UNBOUNDED))
    if operator in ("<", "<=", "="):
        most = math.ceil(value) - 1 if operator == "<" else math.floor(value)
        side.max_length = min(side.max_length, max(most, 0))
