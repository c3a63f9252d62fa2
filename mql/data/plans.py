"""What DuckDB's binder and optimiser know of a query that has not run."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from mql.data.database import Database
from mql.data.query import Piece, literal
from mql.data.scratch import Scratch
from mql.data.types import Column

_RANDOM = re.compile(r'"name": "[^"]*sample|"sample method"|\b(random|\w*uuid\w*|nextval)\(', re.I)


def operators(database: Database, *query: Piece) -> list[dict[str, Any]]:
    """Each has a `name` and its `extra_info`."""

    def walk(nodes: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
        for node in nodes:
            yield {"name": node["name"].strip(), "extra_info": node["extra_info"]}
            yield from walk(node["children"])

    return list(walk(json.loads(database.fetch("EXPLAIN (FORMAT json) ", *query)[-1][1])))


def is_random(plan: list[dict[str, Any]]) -> bool:
    """Whether chance has a part in the rows, so that a second reading may give others."""
    return bool(_RANDOM.search(json.dumps(plan)))


def most_rows(database: Database, *query: Piece) -> int:
    """The most rows that any step is expected to handle."""
    return max(int(step["extra_info"].get("Estimated Cardinality", 0)) for step in operators(database, *query))


def collated_columns(scratch: Scratch, *query: Piece) -> list[Column]:
    """The query's columns with their collations, which only the definition of a table shows."""
    columns = scratch.database.describe(*query)
    if not (texts := [at for at, column in enumerate(columns) if column.type.sql == "VARCHAR"]):
        return columns
    table = scratch.table(f"SELECT {', '.join(f'#{at + 1} AS c{at}' for at in texts)} FROM (", *query, ") LIMIT 0")
    ((definition,),) = scratch.database.fetch(f"SELECT sql FROM duckdb_tables() WHERE table_name = {literal(table)}")
    for at, collation in re.findall(r'\bc(\d+) VARCHAR COLLATE ([\w."]+)', definition):
        name, kind = columns[int(at)]
        columns[int(at)] = Column(name, replace(kind, collation=collation))
    return columns
