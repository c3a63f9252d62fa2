"""A grouping SELECT cut into three: what is read from each row, what is aggregated, and what is made of each group."""

from typing import Any

from mql.data.parse_trees import Node, reference, rewritten
from mql.data.query import PRIVATE
from mql.families.iceberg.grouping import Grouping
from mql.families.iceberg.trees import CannotPruneError, function_name, identity

COUNT = f"{PRIVATE}count"
GROUPS = f"{PRIVATE}groups"


class Slots:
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
    def __init__(self, grouping: Grouping, over_groups: Node) -> None:
        """`over_groups` is the tree of any SELECT from GROUPS."""
        self._grouping = grouping
        self.keys, self.arguments = Slots("key"), Slots("argument")
        self.aggregates, self.grouping_calls = Slots("aggregate"), Slots("grouping")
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
