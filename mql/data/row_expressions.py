"""Expressions over one source, rewritten to need nothing of it but its columns' names."""

from collections import Counter
from collections.abc import Callable, Sequence

from mql.data.database import Database
from mql.data.parse_trees import Node, reference, rewritten, walk
from mql.data.query import Query, quoted
from mql.data.scopes import Scope, parse_to_keep
from mql.data.types import Column
from mql.errors import Error


class RowExpressions:
    def __init__(
        self, database: Database, select: Callable[[str], Query], columns: Sequence[Column], in_source: bool = False
    ) -> None:
        """`select` puts a select list over the source, whose columns these are.

        With `in_source`, a name that the source has twice keeps its table's, without which it could not be read there.
        """
        names = Counter(name.lower() for name, _ in columns)
        self._shared = {name for name, count in names.items() if count > 1 and in_source}
        self._database, self._select, self._columns = database, select, columns
        self._scope = Scope(database, columns)
        self._aliases: dict[str, Node] = {}
        self._tables: dict[str, str] = {}

    def expand(self, text: str, is_star: bool) -> list[Node]:
        """An expression for each column that the next entry of the select list gives."""
        (node,) = parse_to_keep(self._database, text)
        if node["alias"]:
            self._aliases.setdefault(node["alias"].lower(), node)
        star = next(walk(node, "STAR"), None)
        if star is None or any(walk(node, "SUBQUERY")):
            return [node]
        described = self._database.describe(self._select(text if is_star else self._scope.text(star)))
        replaced = {entry["key"].lower(): entry["value"] for entry in star["replace_list"]}
        renamed = {entry["value"]: entry["key"]["column"] for entry in star["rename_list"]}
        table = [star["relation_name"]] if star["relation_name"] else []
        columns = [replaced.get(name.lower()) or reference(*table, renamed.get(name, name)) for name, _ in described]
        if is_star:
            return columns
        return [_mapped(node, "STAR", lambda _, column=column: column) for column in columns]  # type: ignore[misc]

    def standalone(self, node: Node) -> str | None:
        """SQL without tables' names or earlier aliases. None if it takes more than one row's columns."""
        node = self._resolved(node)
        if node["class"] == "COLUMN_REF" and node["column_names"][0].lower() in self._scope.types:
            return ".".join(map(quoted, node["column_names"]))
        if any(walk(node, "SUBQUERY")):
            return None
        # With shared names, the test would lose sight of the tables.
        return self._scope.text(node) if self._shared or self._scope.needs_one_row(node) else None

    def _resolved(self, node: Node) -> Node:
        variables = {
            variable["column_names"][0].lower()
            for function in walk(node, "LAMBDA")
            for variable in walk(function["lhs"], "COLUMN_REF")
        }

        def resolve(column: Node) -> Node:
            names = column["column_names"]
            first = names[0].lower()
            if first in variables:
                return column
            if len(names) == 1 and first not in self._scope.types and first in self._aliases:
                return self._resolved(self._aliases[first])
            return column | {"column_names": self._unqualified(names)}

        node = _mapped(node, "POSITIONAL_REFERENCE", lambda at: reference(self._columns[at["index"] - 1].name))
        return _mapped(node, "COLUMN_REF", resolve)

    def _unqualified(self, names: list[str]) -> list[str]:
        """In `a.b`, `a` is a table unless it is a column that has fields."""
        for at, name in enumerate(names):
            kind = self._scope.types.get(name.lower())
            if kind and (
                at == len(names) - 1 or kind.id in ("struct", "map", "union", "variant") or kind.sql == "JSON"
            ):
                if name.lower() in self._shared:
                    return names
                if at and self._tables.setdefault(name.lower(), names[at - 1].lower()) != names[at - 1].lower():
                    raise Error(f"new rows cannot have two columns named {name}", "rename one in a subquery in FROM")
                return names[at:]
        return names


def _mapped(node: Node, kind: str, change: Callable[[Node], Node]) -> Node:
    return rewritten(node, lambda part: change(part) if part["class"] == kind else None)
