"""Better hints for the slips that people make in mining statements, which DuckDB sees only as faulty SQL."""

import re
from collections.abc import Collection

from mql.data.failures import SqlSyntaxError
from mql.errors import Error
from mql.syntax.tokens import WORD
from mql.syntax.tree import Command
from mql.wording import did_you_mean

_MEASURES = {"support", "confidence", "lift", "leverage", "conviction", "count", "lhs", "rhs", "items", "distance"}
_OVER_THE_RESULT = {
    "cannot contain aggregates": "name the result's columns as they are, as in HAVING count > 2",
    "template type|cannot be searched for": "the value must have the items' type: text goes in single quotes",
}


def advice(command: Command, options: Collection[str], error: Error) -> str | None:
    if error.span is None:
        return None
    at = error.span.start
    clause = next((name for name, clause in command.clauses.items() if clause.span.start <= at <= clause.span.end), "")
    if isinstance(error, SqlSyntaxError):
        return _for_syntax(command, options, at)
    if clause == "where" and error.span.text.lower() in _MEASURES and "not found" in error.message:
        return "WHERE filters the source's rows; filter the result with HAVING"
    if "Referenced table" in error.message:
        return f"{error.hint}; a mining statement cannot refer to the query around it"
    if clause in ("having", "order_by"):
        if error.span.text.lower() == "value" and "not found" in error.message and "MEASURE" in command.keywords:
            return "value is the sum of a MEASURE; add one, as in MEASURE qty * price"
        if "VARCHAR cannot be searched for" in error.message and _has_hierarchy(command):
            return "under a hierarchy every item is text, so put the value in single quotes, as in '1' IN items"
        return next((hint for sign, hint in _OVER_THE_RESULT.items() if re.search(sign, error.message)), None)
    return None


def _has_hierarchy(command: Command) -> bool:
    return any(part.tokens[0].key == "HIERARCHY" for part in command.parts("using"))


def _for_syntax(command: Command, options: Collection[str], at: int) -> str | None:
    """A misspelt or forgotten keyword makes its clause part of the SQL before it."""
    tokens = [token for clause in command.clauses.values() for part in clause.sql for token in part.tokens]
    last = [token for token in tokens if token.start <= at][-2:]
    clause = " ".join(token.key for token in last)
    if clause in ("GROUP BY", "PARTITION BY", "SEQUENCE BY", "ORDER BY") and clause not in command.keywords:
        return f"this statement takes no {clause}"
    for token in last:
        if token.key == "%":
            return "a percentage is for options only; in SQL, write 0.6 for 60%"
        if token.key in options:
            return f"options follow WITH, as in WITH {token.key} ..."
        if token.kind == WORD and (hint := did_you_mean(token.key, command.keywords, "")):
            return hint
    return None
