"""Find the strings in SQL that name files."""

from collections.abc import Sequence

from mql.syntax.tokens import PARAMETER, QUOTED, STRING, WORD, Token, key_at
from mql.syntax.tree import FilePath, PathUse

_ENDS_FROM = {
    *("WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "QUALIFY", "WINDOW", "SELECT", "RETURNING"),
    *("UNION", "EXCEPT", "INTERSECT", "SET"),
}
_FOLLOWS_TABLE = _ENDS_FROM | {
    *("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "POSITIONAL", "ASOF", "SEMI", "ANTI"),
    *("ON", "USING", "TABLESAMPLE", "PIVOT", "UNPIVOT", "FETCH", "WITH"),
}
_FUNCTIONS_WITH_FROM = {"EXTRACT", "TRIM", "SUBSTRING", "OVERLAY"}
_TABLE_STATEMENTS = {"DESCRIBE", "SUMMARIZE", "PIVOT", "UNPIVOT", "TABLE"}
_READERS = ("READ_", "PARQUET_", "SNIFF_CSV", "GLOB")
_TEXT_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx")


class PathFinder:
    """Follows one run of tokens, knowing whether a table may stand at each."""

    def __init__(self, tokens: Sequence[Token], in_from: bool = False, function: str = "") -> None:
        self._tokens = tokens
        self._in_from = self._opens_with_table = in_from
        self._function = function

    def inside(self, at: int) -> "PathFinder":
        group, before = self._tokens[at], key_at(self._tokens, at - 1)
        joined = group.key == "(" and self._is_table_place(at) and group.children[0].key != "VALUES"
        return PathFinder(group.children, joined, self._function if group.key == "[" and at == 0 else before)

    def visit(self, at: int) -> FilePath | None:
        """Must be called for each token in turn."""
        tokens = self._tokens
        token = tokens[at]
        if token.key == "FROM" and not self._compares(at):
            self._in_from = self._function not in _FUNCTIONS_WITH_FROM
        elif token.key in _ENDS_FROM:
            self._in_from = False
        if token.kind == QUOTED and not token.value.lower().endswith(_TEXT_SUFFIXES):
            return None
        if token.kind not in (STRING, PARAMETER, QUOTED) or not (use := self._use(at)):
            return None
        follower = tokens[at + 1] if at + 1 < len(tokens) else token._replace(kind="")
        aliased = follower.kind in (WORD, QUOTED) and follower.key not in _FOLLOWS_TABLE
        return FilePath(token.span, token, use, aliased or key_at(tokens, at - 1) in _TABLE_STATEMENTS)

    def _use(self, at: int) -> PathUse | None:
        verb, before = self._tokens[0].key, key_at(self._tokens, at - 1)
        if verb == "COPY":
            return {"TO": PathUse.WRITE, "FROM": PathUse.READ}.get(before)
        if verb in ("ATTACH", "IMPORT", "EXPORT"):
            return PathUse.READ if before in ("ATTACH", "DATABASE", "EXISTS", "REPLACE") else None
        if self._is_table_place(at) or (at == 1 and verb in _TABLE_STATEMENTS):
            return PathUse.TABLE
        whole_argument = at == 0 and key_at(self._tokens, 1) in ("", ",")
        in_list = before == "," and all(
            token.kind == STRING or token.key == "," for token in self._tokens[at - 2 : at + 2]
        )
        return PathUse.READ if self._function.startswith(_READERS) and (whole_argument or in_list) else None

    def _is_table_place(self, at: int) -> bool:
        if at == 0:
            return self._opens_with_table
        before = self._tokens[at - 1].key
        return before == "JOIN" or (self._in_from and before in ("FROM", ",") and not self._compares(at - 1))

    def _compares(self, at: int) -> bool:
        return key_at(self._tokens, at - 1) == "DISTINCT" and key_at(self._tokens, at - 2) in ("IS", "NOT")
