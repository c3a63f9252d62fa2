"""Find the places in SQL where a table stands, and the strings that name files."""

import re
from collections.abc import Iterator, Sequence

from mql.errors import Error, Span
from mql.syntax.grammar import mining_verbs
from mql.syntax.tokens import GROUP, PARAMETER, QUOTED, STRING, WORD, Token, key_at, leaves, span_of
from mql.syntax.tree import Command, FilePath, PathUse, SparkSource, Statement, TableCall

ENDS_CLAUSE = {
    *("WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "OFFSET", "QUALIFY", "WINDOW", "SELECT", "RETURNING"),
    *("UNION", "EXCEPT", "INTERSECT", "SET"),
}
_FOLLOWS_TABLE = ENDS_CLAUSE | {
    *("JOIN", "LEFT", "RIGHT", "FULL", "INNER", "CROSS", "NATURAL", "POSITIONAL", "ASOF", "SEMI", "ANTI"),
    *("ON", "USING", "TABLESAMPLE", "PIVOT", "UNPIVOT", "FETCH", "WITH", "INTO"),
}
_FUNCTIONS_WITH_FROM = {"EXTRACT", "TRIM", "SUBSTRING", "OVERLAY"}
_PIVOTS = {"PIVOT", "UNPIVOT", "PIVOT_WIDER", "PIVOT_LONGER"}
_DESCRIBES = {"DESCRIBE", "DESC", "SHOW", "SUMMARIZE"}
# After these a query may begin, so that TABLE opens one and declares nothing.
_BEFORE_A_QUERY = {"(", "AS", "TABLE", "UNION", "EXCEPT", "INTERSECT", "ALL", "DISTINCT", *_DESCRIBES}
_READER = re.compile(
    r"READ_(CSV|(ND)?JSON(_OBJECTS)?|PARQUET|TEXT|BLOB)(_AUTO)?|PARQUET_(SCAN|SCHEMA|\w*METADATA)|SNIFF_CSV|GLOB"
)
# What else stands before a bracket in a table's place may take a table by its name, as query_table does, or change
# the database, as enable_logging does.
_TAKES_NO_TABLE = re.compile(
    rf"{_READER.pattern}|RANGE|GENERATE_SERIES|UNNEST|REPEAT|JSON_(EACH|TREE)|(DUCKDB|PRAGMA)_\w+"
    r"|SPARK|VALUES|LATERAL|BY|SELECT|FROM|TABLE|PREDICT|EVALUATE|INFER|DESC(RIBE)?|SUMMARIZE|(UN)?PIVOT\w*"
)
# DuckDB takes such a name for a file, quoted or not, if no table has it.
NAME_OF_FILE = re.compile(r"(?is).+\.(csv|tsv|xlsx|parquet|json|jsonl|ndjson)(\.gz|\.zst)?")
_HAS_ENDING = re.compile(r"(?s).+\.\w+")


class PathFinder:
    """Follows one run of tokens, knowing whether a table may stand at each. `visit` must see each token in turn."""

    def __init__(
        self, tokens: Sequence[Token], in_from: bool = False, after: str = "", table_function: str = ""
    ) -> None:
        self._tokens = tokens
        self._in_from = self._opens_with_table = in_from
        self._after = after
        self.table_function = table_function
        # The first USING of a DELETE or a MERGE brings in tables. Any other brings columns, a sample or aggregates.
        self._awaits_using, self._using = False, -2

    def inside(self, at: int) -> "PathFinder":
        group = self._tokens[at]
        if group.key == "[":
            return PathFinder(group.children, table_function=self.table_function if at == 0 else "")
        keys = {child.key for child in group.children} if key_at(self._tokens, at - 1) in _PIVOTS else ()
        joined = self.is_table_place(at) and group.children[0].key != "VALUES" and "FOR" not in keys
        return PathFinder(group.children, joined, key_at(self._tokens, at - 1), self._function_before(at))

    def visit(self, at: int) -> FilePath | SparkSource | TableCall | None:
        tokens = self._tokens
        token = tokens[at]
        if token.kind == WORD:
            self._follow(at)
        elif token.key == "(":
            return self._call(at, self._function_before(at))
        if token.kind not in (STRING, PARAMETER, QUOTED, WORD) or not (use := self._use(at)):
            return None
        end = at + 1
        while token.kind == WORD and key_at(tokens, end) == "." and end + 1 < len(tokens):
            token, end = token._replace(end=tokens[end + 1].end), end + 2
        if token.kind in (WORD, QUOTED):
            is_path = (NAME_OF_FILE if token.kind == WORD else _HAS_ENDING).fullmatch(token.value)
            if not (use == PathUse.TABLE and is_path) or key_at(tokens, end) in (".", "("):
                return None
        before = key_at(tokens, at - 1)
        if before == "TABLE":
            return FilePath(tokens[at - 1].span.through(token.span), token, use, is_query=True)
        aliased = end < len(tokens) and tokens[end].kind in (WORD, QUOTED)
        aliased = aliased and tokens[end].key not in _FOLLOWS_TABLE and key_at(tokens, end + 1) != "NEAREST"
        return FilePath(token.span, token, use, aliased or before in (":", "HIERARCHY", "COPY", *_DESCRIBES))

    def is_table_place(self, at: int) -> bool:
        """Whether a table, or the alias that is written before it, may begin at this token."""
        if at == 0:
            return self._opens_with_table
        tokens = self._tokens
        before, earlier = tokens[at - 1].key, key_at(tokens, at - 2)
        if before in ("FROM", ","):
            return self._in_from and not self._compares(at - 1)
        if not before or earlier == ".":
            return False
        if before == ":":
            return at > 1 and self.is_table_place(at - 2) and self.is_alias(at - 2)
        if before == "(":  # JOIN BY (TYPE ...) t
            return earlier == "BY" and key_at(tokens, at - 3) == "JOIN"
        if before == "TABLE":
            by_name = earlier == "NAME" and key_at(tokens, at - 3) == "BY"
            return at == 1 or earlier in _BEFORE_A_QUERY or by_name or tokens[0].key == "INSERT"
        if before == "HIERARCHY":
            return at == 1 or earlier == "USING" or (earlier == "," and tokens[0].key in mining_verbs())
        if before == "COPY":
            return at == 1 and tokens[at].kind != GROUP and key_at(tokens, at + 1) in ("TO", ".")
        if before in _DESCRIBES or before == "CALL":
            return at == 1 or (before in ("DESCRIBE", "SUMMARIZE") and earlier in _BEFORE_A_QUERY)
        return before in ("JOIN", "LATERAL") or before in _PIVOTS or at - 1 == self._using

    def is_alias(self, at: int) -> bool:
        """In a table's place, the x of `x: t`."""
        return key_at(self._tokens, at + 1) == ":" and key_at(self._tokens, at + 2) not in (":", "=")

    def _follow(self, at: int) -> None:
        key, following = self._tokens[at].key, key_at(self._tokens, at + 1)
        if key == "FROM" and not self._compares(at):
            self._in_from = self._after not in _FUNCTIONS_WITH_FROM
        elif key in ENDS_CLAUSE or (at == 0 and key in _PIVOTS):
            self._in_from = False
        elif (key, following) in (("DELETE", "FROM"), ("MERGE", "INTO")):
            self._awaits_using = True
        elif key == "USING" and self._awaits_using:
            self._awaits_using, self._using = False, at

    def _function_before(self, at: int) -> str:
        """In capitals, the table function to which this bracket belongs, if there is one."""
        tokens, first = self._tokens, at - 1
        if first < 0 or tokens[first].kind not in (WORD, QUOTED):
            return ""
        while first > 1 and tokens[first - 1].key == ".":
            first -= 2
        return tokens[at - 1].value.upper() if self.is_table_place(first) else ""

    def _call(self, at: int, function: str) -> SparkSource | TableCall | None:
        group = self._tokens[at]
        if function == "SPARK":
            if len(group.children) != 1 or group.children[0].kind not in (STRING, PARAMETER):
                hint = "write SPARK('table'), SPARK('path') or SPARK('SELECT ...')"
                raise Error("SPARK takes one string or parameter", hint, group.span)
            return SparkSource(span_of(self._tokens[at - 1 : at + 1]), group.children[0])
        if not function or _TAKES_NO_TABLE.fullmatch(function):
            return None
        return TableCall(Span(group.source, group.start, group.start), function.lower(), group.children)

    def _use(self, at: int) -> PathUse | None:
        verb, before = self._tokens[0].key, key_at(self._tokens, at - 1)
        if verb == "COPY" and at > 1:
            return {"TO": PathUse.WRITE, "FROM": PathUse.READ}.get(before)
        if verb in ("ATTACH", "IMPORT", "EXPORT"):
            return PathUse.READ if before in ("ATTACH", "DATABASE", "EXISTS", "REPLACE") else None
        if self.is_table_place(at):
            return None if self.is_alias(at) else PathUse.TABLE
        alone = before in ("", ",") and key_at(self._tokens, at + 1) in ("", ",")
        return PathUse.READ if alone and _READER.fullmatch(self.table_function) else None

    def _compares(self, at: int) -> bool:
        return key_at(self._tokens, at - 1) == "DISTINCT" and key_at(self._tokens, at - 2) in ("IS", "NOT")


def table_names(statement: Statement) -> set[str]:
    """The names that stand in a table's place anywhere in the statement, or may be taken for tables, in lower case."""
    if isinstance(statement, Command):
        return {name for clause in statement.clauses.values() for part in clause.parts for name in table_names(part)}
    return set(_table_names(statement.tokens, PathFinder(statement.tokens, statement.is_from_clause)))


def _table_names(tokens: Sequence[Token], finder: PathFinder) -> Iterator[str]:
    for at, token in enumerate(tokens):
        found = finder.visit(at)
        if isinstance(found, TableCall):
            for value in (leaf.value.lower() for leaf in leaves(found.arguments)):
                yield from (value, *re.findall(r"\w+", value))
        if token.children:
            yield from _table_names(token.children, finder.inside(at))
        elif finder.is_table_place(at) and not finder.is_alias(at):
            if key_at(tokens, at + 1) != ".":
                yield token.value.lower()
            elif token.key == "RECURRING" and at + 2 < len(tokens):  # A recursive CTE's rows so far.
                yield tokens[at + 2].value.lower()
