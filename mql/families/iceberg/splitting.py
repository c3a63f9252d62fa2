"""A grouping as the method in shards reads it. DuckDB does all the comparing there, so less has to be refused."""

import json
from functools import cached_property
from typing import Any

from mql.data.parse_trees import Node, rewritten, walk
from mql.families.iceberg import trees
from mql.families.iceberg.grouping import Grouping
from mql.families.iceberg.plain import PlainSelect
from mql.families.iceberg.trees import CannotPruneError, columns_in, function_name
from mql.inputs.source import Source


class SplitGrouping(Grouping):
    def __init__(self, plain: PlainSelect, source: Source) -> None:
        super().__init__(plain, source)
        for clause in ("select_list", "having", "qualify", "modifiers"):
            for node in [part for part in walk(self.select[clause]) if part["class"] == "SUBQUERY"][::-1]:
                self._seal(node)

    def functions_in(self, tree: Any) -> set[str]:
        """Those that it calls, also by way of macros."""
        return set().union(*(self._expansions.get(name, {name}) for name in map(function_name, walk(tree))))

    def is_macro(self, call: Node) -> bool:
        return "macro" in self._kinds(call)

    def is_aggregate(self, node: Node) -> bool:
        """A macro that hides an aggregate counts as one."""
        return super().is_aggregate(node) or bool(self._expansions.get(function_name(node), set()) & self._aggregates)

    def refuse_macro(self, node: Node) -> None:
        pass

    def refuse_opaque(self, tree: Any, *only: str) -> None:
        super().refuse_opaque(tree, *(only or ("LAMBDA", "STAR", "POSITIONAL_REFERENCE")))

    def _written(self, tree: Any) -> Any:
        return rewritten(tree, _unsealed)

    def _seal(self, node: Node) -> None:
        """A subquery that stands by itself is put out of sight, so that no name in it is rewritten."""
        names = {name.lower() for column in columns_in(node["subquery"]) for name in column["column_names"]}
        for name in sorted(names & (self._source_names | self._aliased.keys())):
            raise CannotPruneError(f"a subquery uses the name {name}, which the source or the select list also has")
        node["subquery"] = json.dumps(node["subquery"])

    @cached_property
    def _functions(self) -> list[tuple[str, str, str]]:
        return self._database.fetch(
            "SELECT lower(function_name), function_type, macro_definition FROM duckdb_functions()"
        )

    @cached_property
    def _aggregates(self) -> set[str]:
        return {name for name, kind, _ in self._functions if kind == "aggregate"}

    @cached_property
    def _expansions(self) -> dict[str, set[str]]:
        def expanded(name: str, within: frozenset[str]) -> set[str]:
            bodies = [body for other, kind, body in self._functions if (other, kind) == (name, "macro")]
            parts = walk([trees.parse(self._database, f"SELECT {body}") for body in bodies])
            return {name}.union(
                *(expanded(inner, within | {name}) for inner in set(map(function_name, parts)) - within)
            )

        return {
            name: expanded(name, frozenset([name, ""])) for name in set(map(function_name, walk(self.select))) - {""}
        }


def _unsealed(node: Node) -> Node | None:
    if node["class"] != "SUBQUERY" or not isinstance(node["subquery"], str):
        return None
    opened: Node = rewritten(node | {"subquery": json.loads(node["subquery"])}, _unsealed)
    return opened
