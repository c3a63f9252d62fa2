"""Find the places in SQL where a table stands, and the strings that name files."""

import re
from collections.abc import Iterator, Sequence

from mql.errors import Error
from mql.syntax.tokens import PARAMETER, QUOTED, STRING, WORD, Token, key_at, span_of
from mql.syntax.tree import Command, FilePath, PathUse, SparkSource, Statement

ENDS_CLAUSE = {
    *("WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "QUALIFY", "WINDOW", "SELECT", "RETURNING"),
    *("UNION", "EXCEPT", "INTERSECT", "SET"),
}
_FOLLOWS_TABLE = ENDS_CLAUSE | {
    *("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "POSITIONAL", "ASOF", "SEMI", "ANTI"),
    *("ON", "USING", "TABLESAMPLE", "PIVOT", "UNPIVOT", "FETCH", "WITH"),
}
_FUNCTIONS_WITH_FROM = {"EXTRACT", "TRIM", "SUBSTRING", "OVERLAY"}
_OPENS_WITH_TABLE = {"DESCRIBE", "SUMMARIZE", "PIVOT", "UNPIVOT", "TABLE", "HIERARCHY"}
_READER = re.compile(
    r"READ_(CSV|(ND)?JSON(_OBJECTS)?|PARQUET|TEXT|BLOB)(_AUTO)?|PARQUET_(SCAN|SCHEMA|\w*METADATA)|SNIFF_CSV|GLOB"
)
# DuckDB takes such a name for a file, quoted or not, if no table has it.
_NAME_OF_FILE = re.compile(r"(?i).+\.(csv|tsv|xlsx)(\.gz)?")


class PathFinder:
    """Follows one run of tokens, knowing whether a table may stand at each. `visit` must see each token in turn."""

    def __init__(
        self, tokens: Sequence[Token], in_from: bool = False, after: str = "", table_function: str = ""
    ) -> None:
        self._tokens = tokens
        self._in_from = self._opens_with_table = in_from
        self._after = after
        self.table_function = table_function

    def inside(self, at: int) -> "PathFinder":
        group, before = self._tokens[at], key_at(self._tokens, at - 1)
        if group.key == "[":
            return PathFinder(group.children, table_function=self.table_function if at == 0 else "")
        joined = self.is_table_place(at) and group.children[0].key != "VALUES"
        return PathFinder(group.children, joined, before, before if at and self.is_table_place(at - 1) else "")

    def visit(self, at: int) -> FilePath | SparkSource | None:
        tokens, end = self._tokens, at + 1
        token = tokens[at]
        if token.key == "FROM" and not self._compares(at):
            self._in_from = self._after not in _FUNCTIONS_WITH_FROM
        elif token.key in ENDS_CLAUSE:
            self._in_from = False
        if token.key == "(" and key_at(tokens, at - 1) == "SPARK" and self.is_table_place(at - 1):
            if len(token.children) != 1 or token.children[0].kind not in (STRING, PARAMETER):
                hint = "write SPARK('table'), SPARK('path') or SPARK('SELECT ...')"
                raise Error("SPARK takes one string or parameter", hint, token.span)
            return SparkSource(span_of(tokens[at - 1 : end]), token.children[0])
        if token.kind not in (STRING, PARAMETER, QUOTED, WORD) or not (use := self._use(at)):
            return None
        if token.kind == WORD:
            while key_at(tokens, end) == "." and end + 1 < len(tokens):
                end += 2
            token = token._replace(end=tokens[end - 1].end)
        if token.kind in (WORD, QUOTED) and not (use == PathUse.TABLE and _NAME_OF_FILE.fullmatch(token.value)):
            return None
        aliased = end < len(tokens) and tokens[end].kind in (WORD, QUOTED) and tokens[end].key not in _FOLLOWS_TABLE
        return FilePath(token.span, token, use, aliased or key_at(tokens, at - 1) in _OPENS_WITH_TABLE)

    def is_table_place(self, at: int) -> bool:
        if at == 0:
            return self._opens_with_table
        before = self._tokens[at - 1].key
        if before == "JOIN" or (at == 1 and before in _OPENS_WITH_TABLE):
            return True
        return self._in_from and before in ("FROM", ",") and not self._compares(at - 1)

    def _use(self, at: int) -> PathUse | None:
        verb, before = self._tokens[0].key, key_at(self._tokens, at - 1)
        if verb == "COPY":
            return {"TO": PathUse.WRITE, "FROM": PathUse.READ}.get(before)
        if verb in ("ATTACH", "IMPORT", "EXPORT"):
            return PathUse.READ if before in ("ATTACH", "DATABASE", "EXISTS", "REPLACE") else None
        if self.is_table_place(at):
            return PathUse.TABLE
        alone = before in ("", ",") and key_at(self._tokens, at + 1) in ("", ",")
        return PathUse.READ if alone and _READER.fullmatch(self.table_function) else None

    def _compares(self, at: int) -> bool:
        return key_at(self._tokens, at - 1) == "DISTINCT" and key_at(self._tokens, at - 2) in ("IS", "NOT")


def table_names(statement: Statement) -> set[str]:
    """The names that stand in a table's place anywhere in the statement, in lower case."""
    if isinstance(statement, Command):
        return {name for clause in statement.clauses.values() for part in clause.parts for name in table_names(part)}
    return set(_table_names(statement.tokens, PathFinder(statement.tokens, statement.is_from_clause)))


def _table_names(tokens: Sequence[Token], finder: PathFinder) -> Iterator[str]:
    for at, token in enumerate(tokens):
        finder.visit(at)
        if token.children:
            yield from _table_names(token.children, finder.inside(at))
        elif token.kind == STRING and finder.table_function in ("QUERY", "QUERY_TABLE"):
            yield from re.findall(r"\w+", token.value.lower())
        elif finder.is_table_place(at) and key_at(tokens, at + 1) != ".":
            yield token.value.lower()
