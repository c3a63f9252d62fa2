"""The statement as a SELECT in the user's own words, whose rows every method must give, and its parse tree."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from mql.data.database import Database
from mql.data.parse_trees import Node, parse_tree, walk
from mql.data.query import PRIVATE, Piece, Query, joined, quoted
from mql.data.rows import Rows
from mql.errors import Error
from mql.inputs.source import Source
from mql.syntax.tokens import QUOTED, WORD, Token, key_at
from mql.syntax.tree import Command


class CannotPruneError(Exception):
    """Says why the statement is left to the plain SELECT."""


class PlainSelect:
    """The keys of PARTITION BY come last here, so that the user's ordinals hold."""

    def __init__(self, command: Command, source: Source, is_sampled: bool) -> None:
        self._command, self.source, self._is_sampled = command, source, is_sampled
        self.context = context = source.context
        written = {
            name: joined(map(context.sql, command.parts(name)))
            for name in ("select_list", "grouping", "having", "order_by", "limit", "offset")
            if name in command.clauses
        }
        self._select_list = joined([written["select_list"], *source.partition.parts])
        keys = [context.sql(key.without_alias()) for key in command.parts("partition_by")]
        if "grouping" in written:
            keys = [written["grouping"]] if self._first_word("grouping") == "ALL" else [*keys, written["grouping"]]
        self._grouping = Query(_clause("GROUP BY", keys), _clause("HAVING", [written.get("having")]))
        self._cut = Query(_clause("LIMIT", [written.get("limit")]), _clause("OFFSET", [written.get("offset")]))
        self._order = [written["order_by"]] if "order_by" in written else []
        self.columns = context.database.describe(self.query())
        self.is_ordered = bool(self._order or self._cut.pieces)
        if self.is_ordered and self._first_word("order_by") != "ALL":
            # Ties must fall the same way on any number of threads.
            self._order += [Query(f"{at + 1} ASC NULLS LAST") for at in self.result_places]

    @cached_property
    def tree(self) -> Node:
        return parse(self.context.database, self.query().text)

    @property
    def result_places(self) -> list[int]:
        """The columns in the result's order."""
        own = len(self.columns) - len(self.source.partition.columns)
        return [*range(own, len(self.columns)), *range(own)]

    def query(self, conditions: Sequence[Query] = ()) -> Query:
        rows = self.rows(self._select_list, conditions)
        return Query(rows, self._grouping, _clause("ORDER BY", self._order), self._cut)

    def over_no_rows(self) -> Query:
        """The result need not be empty, since the empty grouping set always has a group."""
        return self.query([Query("false")])

    def rows(self, select_list: Piece, conditions: Sequence[Query] = ()) -> Query:
        """A SELECT over the source's rows that meet the conditions, which GROUP BY may follow."""
        if self._is_sampled:
            rows, has_where = self.context.select("SELECT ", select_list, " FROM ", self._sample()), False
        else:
            rows, has_where = self.source.select(select_list), bool({"where", "during"} & set(self._command.clauses))
        if not conditions:
            return rows
        return Query(rows, " AND " if has_where else " WHERE ", joined(conditions, " AND "))

    def _sample(self) -> Query:
        """A sample ends with QUALIFY, so it has to be a subquery. The names of its tables must still resolve."""
        (table,) = self._command.parts("from")
        names = {token.value.lower() for token in table.tokens if token.kind in (WORD, QUOTED)}
        names -= {column.name.lower() for column in self.source.columns}
        others = [part for name in self._command.clauses if name != "from" for part in self._command.parts(name)]
        tables = [quoted(name) for name in sorted(names) if any(_qualifies(name, part.tokens) for part in others)]
        if any(token.key in ("JOIN", ",") for token in table.tokens):
            # Each table's row becomes a struct under its name.
            return Query("(", self.source.select(joined(["*", *tables])), f") AS {PRIVATE}sample")
        return Query("(", self.source.select("*"), f") AS {tables[-1] if tables else f'{PRIVATE}sample'}")

    def _first_word(self, clause: str) -> str:
        part = self._command.part(clause)
        return part.tokens[0].key if part else ""


class Unpruned:
    """The method that runs the SELECT as it is written."""

    def __init__(self, plain: PlainSelect, reason: str) -> None:
        self._plain, self._reason = plain, reason

    def explain(self) -> None:
        how = self._plain.source.placement.description or "without pruning"
        self._step = self._plain.context.step(
            "group", f"the plain SELECT, {how}: {self._reason}", method="the plain SELECT"
        )

    def run(self) -> Rows:
        too_large = Error(
            f"the rows are too many for one executor, and cannot be shared out: {self._reason}",
            "reword that part, or move it to a SELECT around the statement, or into FROM",
            code="memory",
        )
        with self._step.timed():
            plain = self._plain
            rows = plain.source.placement.run_at_once(plain.query(), plain.over_no_rows(), too_large)
        self._step.rows = len(rows)
        return rows


def _clause(keyword: str, parts: Sequence[Query | None]) -> Query:
    given = [part for part in parts if part]
    return Query(f" {keyword} ", joined(given)) if given else Query()


def _qualifies(name: str, tokens: Sequence[Token]) -> bool:
    return any(
        (key_at(tokens, at + 1) == "." and token.value.lower() == name) or _qualifies(name, token.children)
        for at, token in enumerate(tokens)
    )


def parse(database: Database, text: str) -> Node:
    if (select := parse_tree(database, text)) is None:
        raise CannotPruneError("the statement has no parse tree")
    return select


def identity(tree: Any) -> str:
    """Equal for expressions that differ only in their place and alias."""

    def bare(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: bare(child) for name, child in part.items() if not name.startswith(("query_loc", "alias"))}
        return [bare(child) for child in part] if isinstance(part, list) else part

    return json.dumps(bare(tree), sort_keys=True)


def columns_in(tree: Node | Sequence[Node]) -> list[Node]:
    return list(walk(tree, "COLUMN_REF"))


def whole_number(node: Node) -> int | None:
    is_whole = node["class"] == "CONSTANT" and node["value"]["type"]["id"] in ("INTEGER", "BIGINT")
    return node["value"].get("value") if is_whole else None
