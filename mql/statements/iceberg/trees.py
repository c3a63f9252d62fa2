"""DuckDB's parse trees: reading, comparing and rewriting them, and turning them back into SQL."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from mql.data.database import Database
from mql.data.expressions import parse_tree
from mql.data.query import Query, literal

Node = dict[str, Any]


class CannotPruneError(Exception):
    """Says why the statement is left to the plain SELECT."""


def parse(database: Database, text: str) -> Node:
    if (parsed := parse_tree(database, text)) is None:
        raise CannotPruneError("the statement has no parse tree")
    return parsed["node"]


def spell(database: Database, select: Node, parameters: Mapping[str, Any]) -> Query:
    tree = json.dumps({"error": False, "statements": [{"node": select}]})
    ((text,),) = database.fetch(f"SELECT json_deserialize_sql({literal(tree)})")
    used = {part["identifier"].lower() for part in walk(select) if part["class"] == "PARAMETER"}
    return Query(text, parameters={name: parameters[name] for name in used})


def walk(tree: Any) -> Iterator[Node]:
    """Every expression in the tree."""
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from walk(child)


def rewritten(tree: Any, replacement: Callable[[Node], Node | None]) -> Any:
    """A copy in which the outermost expressions that have a replacement give way to it."""
    if isinstance(tree, list):
        return [rewritten(child, replacement) for child in tree]
    if not isinstance(tree, dict):
        return tree
    if "class" in tree and (new := replacement(tree)):
        return new | {"alias": tree["alias"]}
    return {name: rewritten(child, replacement) for name, child in tree.items()}


def identity(tree: Any) -> str:
    """Equal for expressions that differ only in their place and alias."""

    def bare(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: bare(child) for name, child in part.items() if not name.startswith(("query_loc", "alias"))}
        return [bare(child) for child in part] if isinstance(part, list) else part

    return json.dumps(bare(tree), sort_keys=True)


def column(*names: str) -> Node:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "alias": "", "column_names": list(names)}


def select_of(select_list: Sequence[Node]) -> Node:
    return {
        "type": "SELECT_NODE",
        "cte_map": {},
        "select_list": select_list,
        "from_table": {"type": "EMPTY"},
        "aggregate_handling": "STANDARD_HANDLING",
    }


def columns_in(tree: Node | Sequence[Node]) -> list[Node]:
    return [part for part in walk(tree) if part["class"] == "COLUMN_REF"]


def bare_name(node: Node) -> str:
    names = node.get("column_names", [])
    return names[0].lower() if len(names) == 1 else ""


def whole_number(node: Node) -> int | None:
    is_whole = node["class"] == "CONSTANT" and node["value"]["type"]["id"] in ("INTEGER", "BIGINT")
    return node["value"].get("value") if is_whole else None


def function_name(node: Node) -> str:
    return node["function_name"].lower() if node["class"] == "FUNCTION" else ""
