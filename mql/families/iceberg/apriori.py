"""The a priori property of iceberg queries, and USING APRIORI.

A bound is a demand of HAVING that is anti-monotone: if a group misses it, so does every part of that group. So a row is
of no use if one of its keys has a value that misses the bound even by itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from mql.data.database import Database
from mql.data.parse_trees import Node, comparisons, walk
from mql.data.query import PRIVATE, Query
from mql.data.rows import Rows
from mql.data.scopes import function_name
from mql.families.iceberg.grouping import GroupBy
from mql.families.iceberg.select import CannotPruneError, PlainSelect, whole_number

# A margin for rounding, in sums and in a comparison with a FLOAT. HAVING itself has the last word.
_SLACK = 1 - 1e-6
_VALUE = f"{PRIVATE}value"
_BYTES_A_VALUE = 128


@dataclass(frozen=True)
class Bound:
    """A group needs so many rows, and so large a sum of a weight that is never negative."""

    rows: int = 1
    weight: Query | None = None
    least_weight: float = 0.0
    weight_in_words: str = ""

    @property
    def condition(self) -> Query:
        weighed = Query(" AND sum(", self.weight, f") >= {self.least_weight!r}::DOUBLE") if self.weight else ""
        return Query(f"count(*) >= {self.rows}", weighed)

    def __str__(self) -> str:
        needs = [f"at least {self.rows:,} rows"] if self.rows > 1 else []
        needs += [self.weight_in_words] if self.weight else []
        return f"a group needs {' and '.join(needs)}"


def find_bound(grouping: GroupBy, database: Database) -> Bound:
    """The highest bound on rows among the terms of HAVING, with the first bound on a weight."""
    having = grouping.resolved(grouping.select["having"], after_grouping=True)
    found = [bound for term in comparisons(having) if (bound := _bound(*term, grouping, database))]
    rows = max((bound.rows for bound in found), default=1)
    bound = replace(next((bound for bound in found if bound.weight), Bound()), rows=rows)
    if bound == Bound():
        raise CannotPruneError("no term of HAVING rules out the parts of a group that fails it")
    return bound


def _bound(call: Node, operator: str, limit: Node, grouping: GroupBy, database: Database) -> Bound | None:
    name = function_name(call)
    directions = ("<", "<=") if name == "min" else (">", ">=") if name == "max" else (">", ">=", "=")
    if name not in ("count_star", "count", "sum", "min", "max") or operator not in directions:
        return None
    if len(call["children"]) > 1 or not _is_constant(limit):
        return None
    grouping.refuse_opaque(call)
    value = grouping.sql(*call["children"]) if call["children"] else Query("1")
    counts = grouping.sql(call["filter"]) if call["filter"] else Query("true")

    def weighed(weight: Query, least: float, words: str) -> Bound:
        weight = Query("CASE WHEN ", counts, " THEN coalesce(CAST(", weight, " AS DOUBLE), 0) ELSE 0 END")
        return Bound(1, weight, least, words)

    if name in ("min", "max"):
        constant = grouping.sql(limit)
        witness = Query("(", value, f") {operator} (", constant, ")")
        return weighed(witness, 1, f"a row with {value.text} {operator} {constant.text}")
    number = whole_number(limit) or database.fetch("SELECT ", grouping.sql(limit))[0][0]
    if not isinstance(number, int | float | Decimal) or not 0 <= number < 2**62:
        return None
    if name == "sum":
        # With negative values, a part can have a higher sum than its group. So only the positive ones are summed.
        positive = Query("greatest(CAST(", value, " AS DOUBLE), 0)")
        words = f"a sum of {number} from {value.text}, with any negative values left out"
        return weighed(positive, float(number) * _SLACK, words) if number else None
    lowest = number * _SLACK if isinstance(number, float) else number
    least = math.floor(lowest) + 1 if operator == ">" else math.ceil(lowest)
    if call["filter"] and least:
        words = f"{least:,} rows with {counts.text}"
        return replace(weighed(Query("1"), least, words), rows=least)
    return Bound(least) if least else None


def _is_constant(node: Node) -> bool:
    return all(part["class"] in ("CONSTANT", "PARAMETER", "CAST") or part.get("is_operator") for part in walk(node))


class Apriori:
    """Groups only the rows whose keys have values that meet the bound.

    The keys must be in every grouping set, so that each group keeps all of its rows or none.
    """

    def __init__(self, plain: PlainSelect, keys: Sequence[Query], bound: Bound) -> None:
        self._plain, self._keys, self._bound = plain, keys, bound

    def explain(self) -> None:
        step = self._plain.context.step
        self._steps = [step("a priori", f"the qualifying values of {key.text}") for key in self._keys]
        self._last_step = step(
            "group", "the plain SELECT, over the rows that have those values", method="the plain SELECT"
        )

    def run(self) -> Rows:
        context, conditions = self._plain.context, list[Query]()
        for key, step in zip(self._keys, self._steps, strict=True):
            with step.timed():
                rows = self._plain.rows(Query(key, f" AS {_VALUE}"), conditions)
                values = context.workspace.table(rows, " GROUP BY 1 HAVING ", self._bound.condition)
                ((step.rows,),) = context.database.fetch(f"SELECT count(*) FROM {values}")
            if step.rows * _BYTES_A_VALUE > context.job.capacity:  # The join would crowd out the grouping.
                step.detail += ", which are too many to prune by"
                continue
            # IN cannot find a NULL, so those rows all stay.
            among = f" IN (FROM {values} WHERE {_VALUE} IS NOT NULL)"
            conditions.append(Query("((", key, ") IS NULL OR ((", key, f"){among}) IS NOT FALSE)"))
        with self._last_step.timed():
            result = context.database.run(self._plain.query(conditions))
        self._last_step.rows = len(result)
        return result
