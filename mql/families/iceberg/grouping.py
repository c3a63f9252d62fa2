"""What a SELECT groups by, with its aliases, ordinals and table names resolved."""

from functools import cached_property
from typing import Any

from mql.data.parse_trees import Node, bare_name, reference, rewritten, spell, spell_list, walk
from mql.data.query import Query, literal
from mql.families.iceberg import trees
from mql.families.iceberg.plain import PlainSelect
from mql.families.iceberg.trees import CannotPruneError, columns_in, function_name, identity
from mql.inputs.source import Source

# Reading DuckDB's list of functions takes as long as grouping a million rows, so these are known without it.
COMMON_AGGREGATES = {"count_star", "count", "sum", "avg", "min", "max"}
# These bring names of their own into sight, stand for columns that they do not name, or change what is equal.
_OPAQUE = {
    "SUBQUERY": "a subquery",
    "LAMBDA": "a lambda",
    "STAR": "a star",
    "POSITIONAL_REFERENCE": "a #position",
    "COLLATE": "COLLATE",
}


class Grouping:
    def __init__(self, plain: PlainSelect, source: Source) -> None:
        self._database, self._query = plain.context.database, plain.query()
        self.select, self._source = plain.tree, source
        self._aliased: dict[str, list[Node]] = {}
        for item in self.select["select_list"]:
            self._aliased.setdefault(item["alias"].lower(), []).append(item)
        if self.select["sample"]:
            raise CannotPruneError("USING SAMPLE may give other rows when it is read again")
        for name in set(map(bare_name, columns_in(self.select["where_clause"]))) & self._aliased.keys() - {""}:
            # An alias that is defined by its own name, as in sum(qty) AS qty, shows that the source has that column.
            if all(node["column_names"][-1].lower() != name for node in columns_in(self._aliased[name])):
                raise CannotPruneError(f"WHERE may use the alias {name}")

    @cached_property
    def _source_names(self) -> set[str]:
        return {column.name.lower() for column in self._source.columns}

    @cached_property
    def keys(self) -> list[Node]:
        self.refuse_opaque([self.select["select_list"], self.select["group_expressions"]], "STAR")
        if self.select["aggregate_handling"] == "FORCE_AGGREGATES":  # GROUP BY ALL
            items = self.resolved(self.select["select_list"])
            keys = list({identity(item): item for item in items if self._is_of_one_row(item)}.values())
        else:
            keys = self.resolved([self._by_ordinal(key) for key in self.select["group_expressions"]])
        self.refuse_opaque(keys)
        if len(set(map(identity, keys))) < len(keys) or not all(map(columns_in, keys)):
            raise CannotPruneError("a key is repeated or constant")
        return keys

    @cached_property
    def sets(self) -> list[frozenset[int]]:
        return [frozenset(keys) for keys in self.select["group_sets"] or [range(len(self.keys))]]

    def is_alias(self, node: Node) -> bool:
        return bool(bare_name(node)) and bare_name(node) in self._aliased

    def is_aggregate(self, node: Node) -> bool:
        name = function_name(node)
        return name in COMMON_AGGREGATES or (bool(name) and "aggregate" in self._kinds(node))

    def resolved(self, tree: Any, after_grouping: bool = False) -> Any:
        """With aliases written out, and one spelling for each column."""

        def resolve(node: Node, within: tuple[str, ...], grouped: bool) -> Node | None:
            if grouped and self.is_aggregate(node):
                return self.resolved(node)
            if node["class"] != "COLUMN_REF":
                return None
            name, own = bare_name(node), self._column(node)
            if not self.is_alias(node) or name in within or (name in self._source_names and not grouped):
                return own
            first, *others = self._aliased[name]
            meant = rewritten(first, lambda part: resolve(part, (*within, name), False))
            # Which of two meanings wins after grouping depends on the clause, and on the keys.
            if others or (name in self._source_names and identity(meant) != identity(own)):
                raise CannotPruneError(f"the name {name} has two meanings")
            return meant

        return rewritten(tree, lambda node: resolve(node, (), after_grouping))

    def sql(self, *expressions: Node) -> Query:
        """The expressions as a select list."""
        return spell_list(self._database, self._written(list(expressions)), self._query.parameters)

    def spell(self, select: Node) -> Query:
        return spell(self._database, self._written(select), self._query.parameters)

    def _written(self, tree: Any) -> Any:
        """The tree as DuckDB is to read it back."""
        return tree

    def refuse_opaque(self, tree: Any, *only: str) -> None:
        for part in walk(tree):
            if part["class"] in (only or _OPAQUE):
                raise CannotPruneError(f"the planner does not look into {_OPAQUE[part['class']]}")

    def refuse_macro(self, node: Node) -> None:
        if function_name(node) and "macro" in self._kinds(node):
            raise CannotPruneError(f"{function_name(node)}() may hide an aggregate")

    def refuse_volatile(self) -> None:
        for part in walk(self.select):
            if function_name(part) and "volatile" in self._kinds(part):
                raise CannotPruneError(f"{function_name(part)}() may differ from call to call")

    def _kinds(self, call: Node) -> set[str]:
        """What the catalog has under a function's name: scalar, aggregate, macro, and volatile."""
        name = function_name(call)
        return set() if call["is_operator"] or name in COMMON_AGGREGATES else self._catalog.get(name, {"macro"})

    @cached_property
    def _catalog(self) -> dict[str, set[str]]:
        names = ", ".join(map(literal, set(map(function_name, walk(self.select)))))
        listed = self._database.fetch(
            "SELECT lower(function_name), list(function_type) || list(lower(stability)) "
            f"FROM duckdb_functions() WHERE lower(function_name) IN ({names}) GROUP BY 1"
        )
        return {name: set(kinds) for name, kinds in listed}

    def _column(self, node: Node) -> Node:
        names = [name.lower() for name in node["column_names"]]
        if self.select["from_table"]["type"] == "JOIN":
            if len(self._spellings[names[-1]]) > 1:
                raise CannotPruneError(f"{names[-1]} is written both with and without its table")
        elif len(names) > 1 and names[0] not in self._source_names:
            names = names[next((at for at, name in enumerate(names) if name in self._source_names), 0) :]
        return reference(*names)

    @cached_property
    def _spellings(self) -> dict[str, set[int]]:
        """The lengths of the paths that end in each column's name. In a join, t.a need not be a."""
        lengths: dict[str, set[int]] = {}
        for node in columns_in(self.select | {"from_table": None, "where_clause": None, "cte_map": None}):
            lengths.setdefault(node["column_names"][-1].lower(), set()).add(len(node["column_names"]))
        return lengths

    def _by_ordinal(self, key: Node) -> Node:
        ordinal = trees.whole_number(key)
        return self.select["select_list"][ordinal - 1] if ordinal else key

    def _is_of_one_row(self, item: Node) -> bool:
        parts = list(walk(item))
        if any(self.is_aggregate(part) or part["class"] == "WINDOW" for part in parts):
            return False
        for part in parts:
            self.refuse_macro(part)
        return bool(columns_in(item))
