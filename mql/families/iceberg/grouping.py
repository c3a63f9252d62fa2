"""What a SELECT groups by and aggregates, read from its parse tree with aliases, ordinals and table names resolved."""

import json
from functools import cached_property
from typing import Any

from mql.data.parse_trees import Node, bare_name, reference, rewritten, spell, spell_list, walk
from mql.data.query import PRIVATE, Query, literal
from mql.data.scopes import function_name
from mql.families.iceberg.select import (
    CannotPruneError,
    PlainSelect,
    columns_in,
    identity,
    parse,
    whole_number,
)

# Reading DuckDB's list of functions takes as long as grouping a million rows, so these are known without it.
COMMON_AGGREGATES = {"count_star", "count", "sum", "avg", "min", "max"}
# The planner does not look into these. They bring in names of their own,
# stand for columns that they do not name, or change what is equal.
_OPAQUE = {
    "SUBQUERY": "a subquery",
    "LAMBDA": "a lambda",
    "STAR": "a star",
    "POSITIONAL_REFERENCE": "a #position",
    "COLLATE": "COLLATE",
}
COUNT = f"{PRIVATE}count"
GROUPS = f"{PRIVATE}groups"


class GroupBy:
    def __init__(self, plain: PlainSelect) -> None:
        self._database, self._query = plain.context.database, plain.query()
        self.select, self._source = plain.tree, plain.source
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
        ordinal = whole_number(key)
        return self.select["select_list"][ordinal - 1] if ordinal else key

    def _is_of_one_row(self, item: Node) -> bool:
        parts = list(walk(item))
        if any(self.is_aggregate(part) or part["class"] == "WINDOW" for part in parts):
            return False
        for part in parts:
            self.refuse_macro(part)
        return bool(columns_in(item))


class TwoPhaseGroupBy(GroupBy):
    """As two-phase aggregation reads it. DuckDB does all the comparing there, so less has to be refused."""

    def __init__(self, plain: PlainSelect) -> None:
        super().__init__(plain)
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
        """Turn an uncorrelated subquery into text, so that no name in it is rewritten. `_unsealed` turns it back."""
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
            parts = walk([parse(self._database, f"SELECT {body}") for body in bodies])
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


class ExpressionColumns:
    """Distinct expressions, each of which becomes a column."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._places: dict[str, int] = {}
        self.expressions: list[Node] = []

    @property
    def names(self) -> list[str]:
        return [f"{PRIVATE}{self._prefix}{at}" for at in range(len(self.expressions))]

    def place(self, node: Node) -> int | None:
        return self._places.get(identity(node))

    def column_for(self, node: Node) -> Node:
        place = self._places.setdefault(identity(node), len(self.expressions))
        if place == len(self.expressions):
            self.expressions.append(node)
        return reference(self.names[place])


class Stages:
    """The SELECT cut into three: what is read from each row, what is aggregated, and what is made of each group."""

    def __init__(self, grouping: GroupBy, over_groups: Node) -> None:
        """`over_groups` is the tree of any SELECT from GROUPS."""
        self._grouping = grouping
        self.keys, self.arguments = ExpressionColumns("key"), ExpressionColumns("argument")
        self.aggregates, self.grouping_calls = ExpressionColumns("aggregate"), ExpressionColumns("grouping")
        for key in grouping.keys:
            self.keys.column_for(key)
        select = grouping.select
        # Over GROUPS, which has a column for each key, aggregate and call of grouping(), and COUNT.
        self.select = over_groups | {
            "select_list": self._of_group(select["select_list"], after_grouping=False),
            "where_clause": self._of_group(select["having"]),
            "qualify": self._of_group(select["qualify"]),
            "modifiers": rewritten(select["modifiers"], self._ordering_term),
        }

    def grouping_value(self, call: Node, keys: frozenset[int]) -> int:
        """What grouping() gives in a grouping set: a bit for each argument that is rolled up."""
        return sum((self.keys.place(key) not in keys) << bit for bit, key in enumerate(reversed(call["children"])))

    def _ordering_term(self, term: Node) -> Node:
        is_all = term["class"] == "STAR" and term["columns"] and not term["expr"]
        return term if is_all or self._grouping.is_alias(term) else self._of_group(term)

    def _of_group(self, tree: Any, after_grouping: bool = True) -> Any:
        tree = self._grouping.resolved(tree, after_grouping)
        self._grouping.refuse_opaque(tree)
        return rewritten(tree, self._group_column)

    def _group_column(self, node: Node) -> Node | None:
        if self.keys.place(node) is not None:
            return self.keys.column_for(node)
        if node["type"] == "GROUPING_FUNCTION":
            if not node["children"] or None in map(self.keys.place, node["children"]):
                raise CannotPruneError("grouping() does not name its keys as GROUP BY does")
            return self.grouping_calls.column_for(node)
        if function_name(node) == "count_star" and not node["filter"]:
            return reference(COUNT)
        if self._grouping.is_aggregate(node):
            return self.aggregates.column_for(rewritten(node, self._argument_column))
        if node["class"] == "COLUMN_REF":
            raise CannotPruneError(f"{'.'.join(node['column_names'])} is neither a key nor in an aggregate")
        self._grouping.refuse_macro(node)
        return None

    def _argument_column(self, node: Node) -> Node | None:
        return self.arguments.column_for(node) if node["class"] == "COLUMN_REF" else None
