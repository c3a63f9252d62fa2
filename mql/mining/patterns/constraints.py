"""The terms of HAVING that a search can obey itself.

DuckDB parses the terms and works out their constants, so a pushed term means what it would as a filter.
"""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Amount
from mql.data.parse_trees import Expression
from mql.data.query import Query
from mql.data.types import SqlType
from mql.errors import Error
from mql.inputs.baskets.items import ItemVocabulary, select_items
from mql.kernels.itemsets.model import UNBOUNDED

_LENGTH = ("len", "length", "array_length")
_CONTAINS = ("contains", "list_contains", "array_contains", "list_has", "array_has")


class Constant(NamedTuple):
    items: pa.Table  # One row, from `select_items`.
    text: str


@dataclass
class ListConstraint:
    """What is known of one list column. One named `len(x)` has only lengths, and `flatten(x)` is of x's items."""

    min_length: int = 1
    max_length: int = UNBOUNDED
    holds: list[Constant] = field(default_factory=list)
    lacks: list[Constant] = field(default_factory=list)

    def required(self, vocabulary: ItemVocabulary) -> frozenset[int]:
        return frozenset(code for held in self.holds for code in vocabulary.codes_of(held.items))

    def obstacle(self, vocabulary: ItemVocabulary) -> str | None:
        """Why no list can meet the terms, if none can."""
        for held in self.holds:
            codes = vocabulary.codes_of(held.items)
            if -1 in codes:
                return vocabulary.unknown_in(held.items)
            if codes != sorted(set(codes)):
                return f"lists are sorted and have no repeats, unlike {held.text}"
        return "no length meets HAVING" if self.min_length > self.max_length else None

    def excluded(self, vocabulary: ItemVocabulary) -> frozenset[int]:
        return frozenset(code for lacked in self.lacks for code in vocabulary.codes_of(lacked.items) if code >= 0)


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
        self.sides = {name: ListConstraint() for name in lists}
        # The lower bounds on measures. One that may be negative must be looked up with `get`.
        self.least: dict[str, float] = defaultdict(float)
        self.pushed: list[str] = []
        # Whether the search alone is enough, so that HAVING need not run as a filter.
        self.complete = True
        if having:
            whole = Expression.parse(context.database, having)
            self.complete = whole is not None
            for term in whole.conjuncts() if whole else []:
                self._push(term)

    def min_count(self, support: Amount | None, total: int) -> int:
        amounts = [
            support or Amount(),
            Amount(share=self.least["support"]),
            Amount(number=math.ceil(min(self.least["count"], UNBOUNDED))),
        ]
        return max(amount.at_least(total) for amount in amounts)

    def _push(self, term: Expression) -> None:
        if arguments := (term.negated or term).arguments_of(*_CONTAINS):
            negated = term.negated is not None
            outcomes = [self._push_membership(_list_name(arguments[0]), arguments[-1], negated)]
        else:
            outcomes = [self._push_comparison(*comparison) for comparison in term.comparisons()]
        self.pushed += filter(None, outcomes)
        self.complete &= bool(outcomes) and all(outcomes)

    # Each of these returns the term in words if it has pushed it.

    def _push_membership(self, column: str, item: Expression, negated: bool) -> str | None:
        nested = f"flatten({column})"
        if not (self.sides.keys() & {column, nested} and item.is_constant):
            return None
        constant = self._items(Query("[", item.sql(self._context.database), "]"))
        if constant is None:
            return None
        if nested in self.sides:
            raise Error(f"{column} is a list of elements, not of items", f"look for an item with IN {nested}")
        (self.sides[column].lacks if negated else self.sides[column].holds).append(constant)
        return f"{constant.text[1:-1]} {'NOT IN' if negated else 'IN'} {column}"

    def _push_comparison(self, subject: Expression, operator: str, other: Expression) -> str | None:
        if subject.column in self.sides:
            constant = self._items(other.sql(self._context.database)) if operator == "=" else None
            if constant is None:
                return None
            self.sides[subject.column].holds.append(constant)
            _bound_length(self.sides[subject.column], "=", len(constant.items[0][0]))
            return f"{subject.column} = {constant.text}"

        measured = [_list_name(argument) for argument in subject.arguments_of(*_LENGTH)]
        side = self.sides.get(measured[0], self.sides.get(f"len({measured[0]})")) if len(measured) == 1 else None
        if side and (value := self._number(other)) is not None:
            _bound_length(side, operator, value)
            return f"len({measured[0]}) {operator} {value}"

        if subject.column not in self._measures or "<" in operator or (value := self._number(other)) is None:
            return None
        if subject.column == "count":
            least: float = math.floor(value) + 1 if operator == ">" else math.ceil(value)
        else:
            least = math.nextafter(float(value), math.inf) if operator == ">" else float(value)
        self.least[subject.column] = max(self.least.get(subject.column, least), least)
        self.complete &= operator != "="
        return f"{subject.column} {'>=' if operator == '=' else operator} {value}"

    def _number(self, constant: Expression) -> float | None:
        rows = self._context.database.run("SELECT ", constant.sql(self._context.database))
        ((value,),) = rows.tuples() if rows.columns[0].type.is_number else [(None,)]
        return value if value is not None and math.isfinite(value) else None

    def _items(self, constant: Query) -> Constant | None:
        """A constant list as items. None if SQL would compare the two in a coarser type, or by NULL's logic."""
        database, kind = self._context.database, self._item_type
        both = Query(
            " FROM (SELECT TRY_CAST(", constant, f" AS {kind.list_of().sql}) AS items, ", constant, " AS given)"
        )
        ((_, given),) = database.describe("SELECT given", both)
        if given.is_list and given.element.is_number and kind.is_number:
            unchanged = "items = given AND NOT list_contains(items::DOUBLE[], 'nan')"
        elif given.is_list and (given.element.is_text or given.element == kind):
            unchanged = "items::VARCHAR = given::VARCHAR AND current_setting('default_collation') = ''"
        elif given.is_text and not database.fetch("SELECT items IS NOT NULL OR given IS NULL", both)[0][0]:
            raise Error(f"{constant.text} is not a list", f"write [{constant.text}], or test for the item with IN")
        else:
            return None
        ((exact, text),) = database.fetch(
            f"SELECT list_count(items) = len(items) AND {unchanged}, items::VARCHAR", both
        )
        return Constant(database.run(f"SELECT {select_items('items', kind)}", both).table, text) if exact else None


def _list_name(expression: Expression) -> str:
    nested = expression.arguments_of("flatten")
    return f"flatten({nested[0].column})" if nested else expression.column


def _bound_length(side: ListConstraint, operator: str, value: float) -> None:
    if operator in (">", ">=", "="):
        least = math.floor(value) + 1 if operator == ">" else math.ceil(value)
        side.min_length = max(side.min_length, min(least, UNBOUNDED))
    if operator in ("<", "<=", "="):
        most = math.ceil(value) - 1 if operator == "<" else math.floor(value)
        side.max_length = min(side.max_length, max(most, 0))
