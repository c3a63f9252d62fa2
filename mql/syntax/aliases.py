"""DuckDB names a column by its SQL. Where MQL is to rewrite that SQL, the column is named as it was written."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from mql.errors import Span
from mql.syntax.paths import ENDS_CLAUSE
from mql.syntax.tokens import GROUP, NUMBER, PARAMETER, SYMBOL, Token, key_at, span_of
from mql.syntax.tree import Alias, Command, Hole, Parameter, TableCall, With


def with_aliases(tokens: Sequence[Token], holes: list[Hole]) -> list[Hole]:
    """The holes of a run of tokens, and one more after each entry of a select list that needs a name."""
    rewritten = [hole.span.start for hole in holes if _is_rewritten(hole)]
    # A hole that ends the run may hold the select list, and then has its own aliases.
    if not rewritten or (isinstance(holes[-1], Command | With) and holes[-1].span.end == tokens[-1].end):
        return holes
    aliases = []
    for entry in _select_entries(tokens):
        span = span_of(entry)
        if bisect_left(rewritten, span.start) < bisect_left(rewritten, span.end) and _is_one_unnamed_column(entry):
            aliases.append(Alias(Span(span.source, span.end, span.end), " ".join(span.text.split())))
    return sorted([*holes, *aliases], key=lambda hole: hole.span.start)


def _is_rewritten(hole: Hole) -> bool:
    if isinstance(hole, With):
        return any(_is_rewritten(inner) for part in hole.parts for inner in part.holes)
    return not isinstance(hole, Parameter | TableCall)


def _select_entries(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    start = None
    for at in range(len(tokens) + 1):
        key = key_at(tokens, at)
        if start is not None and (key in (",", "FROM", "FETCH") or key in ENDS_CLAUSE or at == len(tokens)):
            if key == "FROM" and key_at(tokens, at - 1) == "DISTINCT":
                continue
            if at > start:
                yield tokens[start:at]
            start = at + 1 if key == "," else None
        if key == "SELECT":
            start = at + 1 + (key_at(tokens, at + 1) in ("DISTINCT", "ALL")) + 2 * (key_at(tokens, at + 2) == "ON")


def _is_one_unnamed_column(entry: Sequence[Token]) -> bool:
    before, last = entry[max(len(entry) - 2, 0)], entry[-1]
    ends_in_value = last.kind in (GROUP, NUMBER, PARAMETER) or last.key in ("END", "NULL", "TRUE", "FALSE")
    is_unnamed = (ends_in_value and before.key != "AS") or (before.kind == SYMBOL and last.kind != SYMBOL)
    is_named_in_front = key_at(entry, 1) == ":" != key_at(entry, 2)
    return is_unnamed and not is_named_in_front and not _may_expand(entry)


def _may_expand(tokens: Sequence[Token]) -> bool:
    words = ("COLUMNS", "UNNEST", "REPLACE", "EXCLUDE", "RENAME")
    return any(token.key in words or _may_expand(token.children) for token in tokens)
