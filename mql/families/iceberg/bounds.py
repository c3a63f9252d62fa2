"""What HAVING demands of a group that it also demands of any larger group: the a priori property."""

import math
from dataclasses import dataclass, replace
from decimal import Decimal

from mql.data.database import Database
from mql.data.parse_trees import Node, comparisons, walk
from mql.data.query import Query
from mql.families.iceberg.grouping import Grouping
from mql.families.iceberg.trees import CannotPruneError, function_name, whole_number

# Room for rounding, in sums and in a comparison with a FLOAT. HAVING itself has the last word.
_SLACK = 1 - 1e-6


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
        needs = [f"at least {self.rows:,} rows"] * (self.rows > 1) + [self.weight_in_words] * bool(self.weight)
        return f"a group needs {' and '.join(needs)}"


def find_bound(grouping: Grouping, database: Database) -> Bound:
    """The highest bound on rows among the terms of HAVING, with the first bound on a weight."""
    having = grouping.resolved(grouping.select["having"], after_grouping=True)
    found = [bound for term in comparisons(having) if (bound := _bound(*term, grouping, database))]
    rows = max((bound.rows for bound in found), default=1)
    bound = replace(next((bound for bound in found if bound.weight), Bound()), rows=rows)
    if bound == Bound():
        raise CannotPruneError("no term of HAVING rules out the parts of a group that fails it")
    return bound


def _bound(call: Node, operator: str, limit: Node, grouping: Grouping, database: Database) -> Bound | None:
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
        # Negative values can sink a group and spare a part of it. The sum of the others has no such flaw.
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
