"""What the planner asks of DuckDB's parse trees."""

import json
from collections.abc import Sequence
from typing import Any

from mql.data.database import Database
from mql.data.parse_trees import Node, parse_tree, walk


class CannotPruneError(Exception):
    """Says why the statement is left to the plain SELECT."""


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


def function_name(node: Node) -> str:
    return node["function_name"].lower() if node["class"] == "FUNCTION" else ""
