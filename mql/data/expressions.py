"""DuckDB's own parse of an expression, for the planner to look into."""

import json
import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from mql.data.database import Database
from mql.data.query import Query

_COMPARISONS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_PURE_FUNCTIONS = {"list_value", "list_sort", "+", "-", "*", "/", "//", "||", "lower", "upper", "getvariable"}
_DEEPEST = 250  # DuckDB writes deeper trees than it will read back.


@dataclass(frozen=True)
class Expression:
    _node: dict[str, Any]
    _statement: dict[str, Any]
    _whole: Query

    @staticmethod
    def parse(database: Database, query: Query) -> "Expression | None":
        statement = parse_tree(database, f"SELECT {query.text}")
        return Expression(statement["node"]["select_list"][0], statement, query) if statement else None

    def sql(self, database: Database) -> Query:
        used = {part._node["identifier"].lower() for part in self._walk() if part._node["class"] == "PARAMETER"}
        text = expression_text(database, self._statement, self._node)
        return Query(text, parameters={name: self._whole.parameters[name] for name in used})

    def conjuncts(self) -> list["Expression"]:
        if self._node["type"] != "CONJUNCTION_AND":
            return [self]
        return [term for child in self._children() for term in child.conjuncts()]

    def comparisons(self) -> list[tuple["Expression", str, "Expression"]]:
        """A comparison with a constant on the right; for BETWEEN, two. Nothing for any other expression."""
        found = []
        if self._node["type"] == "COMPARE_BETWEEN":
            found = [(self._at("input"), ">=", self._at("lower")), (self._at("input"), "<=", self._at("upper"))]
        elif operator := _COMPARISONS.get(self._node["type"]):
            left, right = self._at("left"), self._at("right")
            found = [(right, _MIRRORED[operator], left) if left.is_constant else (left, operator, right)]
        return found if all(constant.is_constant for _, _, constant in found) else []

    def arguments_of(self, *functions: str) -> list["Expression"]:
        return self._children() if self._node.get("function_name") in functions else []

    @property
    def negated(self) -> "Expression | None":
        return self._children()[0] if self._node["type"] == "OPERATOR_NOT" else None

    @property
    def column(self) -> str:
        names = self._node.get("column_names", [])
        return names[0].lower() if len(names) == 1 else ""

    @property
    def is_constant(self) -> bool:
        return all(
            part._node["class"] in ("CONSTANT", "PARAMETER", "CAST")
            or part._node.get("function_name") in _PURE_FUNCTIONS
            for part in self._walk()
        )

    def _at(self, key: str) -> "Expression":
        return Expression(self._node[key], self._statement, self._whole)

    def _children(self) -> list["Expression"]:
        nodes = [self._node["child"]] if self._node.get("child") else self._node.get("children", [])
        return [Expression(node, self._statement, self._whole) for node in nodes]

    def _walk(self) -> list["Expression"]:
        return [self, *(part for child in self._children() for part in child._walk())]


def parse_tree(database: Database, statement: str) -> dict[str, Any] | None:
    """None if DuckDB gives none that it could read back. For a number of 40 digits, it gives no text at all."""
    ((text,),) = database.fetch(Query("SELECT json_serialize_sql($sql)", parameters={"sql": statement}))
    if not text or _depth(text) > _DEEPEST or (tree := json.loads(text))["error"]:
        return None
    return tree["statements"][0]


def expression_text(database: Database, statement: dict[str, Any], node: dict[str, Any]) -> str:
    """The SQL for a node, by way of a parsed SELECT that has nothing but a select list."""
    tree = {"error": False, "statements": [statement | {"node": statement["node"] | {"select_list": [node]}}]}
    ((text,),) = database.fetch(Query("SELECT json_deserialize_sql($tree)", parameters={"tree": json.dumps(tree)}))
    return str(text).removeprefix("SELECT ")


def _depth(tree: str) -> int:
    """Of JSON, which may be too deep for Python to parse."""
    brackets = re.findall(r'"(?:[^"\\]++|\\.)*+"|([\[{])|([]}])', tree)
    return max(accumulate(len(opening) - len(closing) for opening, closing in brackets))
