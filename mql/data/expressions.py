"""DuckDB's own parse of an expression, for the planner to look into."""

from dataclasses import dataclass

from mql.data.database import Database
from mql.data.parse_trees import Node, bare_name, comparisons, parse_tree, spell_list
from mql.data.query import Query

_PURE_FUNCTIONS = {"list_value", "list_sort", "+", "-", "*", "/", "//", "||", "lower", "upper", "getvariable"}


@dataclass(frozen=True)
class Expression:
    _node: Node
    _whole: Query

    @staticmethod
    def parse(database: Database, query: Query) -> "Expression | None":
        select = parse_tree(database, f"SELECT {query.text}")
        return Expression(select["select_list"][0], query) if select else None

    def sql(self, database: Database) -> Query:
        return spell_list(database, [self._node], self._whole.parameters)

    def conjuncts(self) -> list["Expression"]:
        if self._node["type"] != "CONJUNCTION_AND":
            return [self]
        return [term for child in self._children() for term in child.conjuncts()]

    def comparisons(self) -> list[tuple["Expression", str, "Expression"]]:
        """A comparison with a constant on the right; for BETWEEN, two. Nothing for any other expression."""
        found = [
            (subject, operator, constant)
            for left, operator, right in comparisons(self._node)
            if (constant := Expression(right, self._whole)).is_constant
            and not (subject := Expression(left, self._whole)).is_constant
        ]
        return found if len(found) == 1 + (self._node["type"] == "COMPARE_BETWEEN") else []

    def arguments_of(self, *functions: str) -> list["Expression"]:
        return self._children() if self._node.get("function_name") in functions else []

    @property
    def negated(self) -> "Expression | None":
        return self._children()[0] if self._node["type"] == "OPERATOR_NOT" else None

    @property
    def column(self) -> str:
        return bare_name(self._node)

    @property
    def is_constant(self) -> bool:
        return all(
            part._node["class"] in ("CONSTANT", "PARAMETER", "CAST")
            or part._node.get("function_name") in _PURE_FUNCTIONS
            for part in self._walk()
        )

    def _children(self) -> list["Expression"]:
        nodes = [self._node["child"]] if self._node.get("child") else self._node.get("children", [])
        return [Expression(node, self._whole) for node in nodes]

    def _walk(self) -> list["Expression"]:
        return [self, *(part for child in self._children() for part in child._walk())]
