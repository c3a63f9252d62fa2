"""The parts of a WHERE, and the FILTER that may follow an entry of OF, told from their tokens."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mql.errors import Error
from mql.syntax.tokens import QUOTED, WORD, Token, key_at, leaves
from mql.syntax.tree import Command, Sql

_QUERY_WORDS = ("SELECT", "FROM", "WITH", "VALUES", "TABLE", "MINE", "FIND")


class OfEntry(NamedTuple):
    """Of OF: `value [FILTER (WHERE condition)] [AS alias]`."""

    written: Sql
    # Without a FILTER this is all that was written, with any alias.
    value: Sql
    condition: Sql | None = None
    alias: Token | None = None

    @staticmethod
    def of(written: Sql) -> "OfEntry":
        tokens = written.tokens
        at = next((at for at in range(1, len(tokens) - 1) if _is_filter(tokens, at)), None)
        if (
            len(tokens) == 2
            and tokens[1].key == "FILTER"
            and tokens[0].kind in (WORD, QUOTED)
            and tokens[0].key != "NOT"
        ):
            hint = f"write {tokens[0].span.text} FILTER (WHERE ...)"
            raise Error("the condition of FILTER needs brackets", hint, tokens[1].span)
        if at is None:
            return OfEntry(written, written)
        value, inside, after = tokens[:at], tokens[at + 1].children, tokens[at + 2 :]
        if not (condition := inside[1:] if key_at(inside, 0) == "WHERE" else inside):
            raise Error("FILTER needs a condition", "write it as in FILTER (WHERE qty > 0)", tokens[at + 1].span)
        alias = after[-1] if after else None
        if not alias and at > 2 and key_at(value, at - 2) == "AS":
            value, alias = value[:-2], value[-1]
        elif not alias and at > 2 and key_at(value, 1) == ":" and key_at(value, 2) != ":":
            value, alias = value[2:], value[0]
        return OfEntry(written, written.only(value), written.only(condition), alias)


def _is_filter(tokens: Sequence[Token], at: int) -> bool:
    """Not the list function of that name, nor the FILTER of a window's aggregate."""
    if tokens[at].key != "FILTER" or tokens[at + 1].key != "(" or tokens[at - 1].key == ".":
        return False
    inside, after = tokens[at + 1].children, tokens[at + 2 :]
    after = after[1:] if len(after) == 2 and after[0].key == "AS" else after
    is_last = not after or (len(after) == 1 and after[0].kind in (WORD, QUOTED))
    return is_last and (key_at(inside, 0) == "WHERE" or all(token.key != "," for token in inside))


def conjuncts(condition: Sql) -> list[Sql]:
    """The parts that AND joins, in their order."""
    tokens = condition.tokens
    if len(tokens) == 1 and tokens[0].key == "(" and tokens[0].children and not _is_query(tokens[0]):
        inner = conjuncts(condition.only(tokens[0].children))
        return inner if len(inner) > 1 else [condition]
    if any(isinstance(hole, Command) and hole.span.start == tokens[0].start for hole in condition.holes):
        return [condition]
    cuts, open_cases, in_between = [-1], 0, False
    for at, token in enumerate(tokens):
        open_cases += (token.key == "CASE") - (token.key == "END") if key_at(tokens, at - 1) != "." else 0
        if open_cases:
            continue
        if token.key in ("OR", ","):
            return [condition]
        if token.key == "AND" and not in_between:
            cuts.append(at)
        in_between = token.key == "BETWEEN" or (in_between and token.key != "AND")
    parts = [tokens[start + 1 : end] for start, end in zip(cuts, [*cuts[1:], len(tokens)], strict=True)]
    if len(parts) == 1 or not all(parts):
        return [condition]
    return [one for part in parts for one in conjuncts(condition.only(part))]


def has_subquery(fragment: Sql) -> bool:
    def among(tokens: Sequence[Token]) -> bool:
        return any(_is_query(token) or among(token.children) for token in tokens)

    return any(isinstance(hole, Command) for hole in fragment.holes) or among(fragment.tokens)


def own_names(fragment: Sql) -> set[str]:
    """In lower case, the names that may be of the row's own columns, and not of functions or of a subquery's."""
    return set(_own_names(fragment.tokens))


def _own_names(tokens: Sequence[Token]) -> Iterator[str]:
    for at, token in enumerate(tokens):
        if _is_query(token):
            yield from _outer_names(list(leaves(token.children)))
        elif token.kind in (WORD, QUOTED) and key_at(tokens, at + 1) != "(" and key_at(tokens, at - 1) != "AS":
            yield token.value.lower()
        else:
            yield from _own_names(token.children)


def _outer_names(query: Sequence[Token]) -> Iterator[str]:
    """Each `b` of an `a.b` whose table `a` the query does not bring in itself."""
    inner = {token.value.lower() for at, token in enumerate(query) if key_at(query, at + 1) != "."}
    for table, dot, column in zip(query, query[1:], query[2:], strict=False):
        if dot.key == "." and table.value.lower() not in inner:
            yield column.value.lower()


def _is_query(token: Token) -> bool:
    return token.key == "(" and key_at(token.children, 0) in _QUERY_WORDS
