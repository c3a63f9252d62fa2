"""Where a search finds its series: in FROM, or else in the only place that the database has."""

import re
from typing import NamedTuple, TypeVar

from mql.data.catalog import SCHEMA, Stored
from mql.data.query import PRIVATE, joined, quoted
from mql.errors import Error
from mql.plan.context import Context
from mql.plan.options import Options
from mql.plan.partitions import with_partition_keys
from mql.plan.source import Source
from mql.statements.similarity.shapes import TIMES, Shape, shape_of
from mql.syntax.tokens import QUOTED, WORD
from mql.syntax.tree import Command
from mql.wording import listing

Candidate = TypeVar("Candidate")

_NUMERIC_LIST = re.compile(r"(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\))\[\d*\]")


class Origin(NamedTuple):
    shape: Shape
    description: str
    # The stored series, if the search reads the whole of one as it is.
    stored: Stored | None = None


def origin_of(command: Command, options: Options, context: Context) -> Origin:
    table, alias, stored = None, "", None
    if written := command.part("from"):
        names = [token.value for token in written.tokens if token.kind in (WORD, QUOTED) and token.key != "AS"]
        plain = len(names) in (1, 2) and all(token.kind in (WORD, QUOTED) for token in written.tokens)
        if plain and not any(definition.cte.name == names[0].lower() for definition in context.scope):
            stored, alias = _unshadowed(context, names[0]), names[-1]
    elif everything := context.workspace.catalog.all("series"):
        stored, alias = _only(everything, [one.name for one in everything], "series"), everything[0].name
    else:
        tables = _tables_with_lists(context)
        table = _only(tables, [name for *_, name in tables], "tables with a numeric list column")

    if stored is None or {"of", "group_by", "sequence_by"} & command.clauses.keys():
        instead = ".".join(map(quoted, table)) if table else quoted(alias) if stored and not written else None
        source = Source.of(command, options, context, instead)
        shape = shape_of(command, source)
        return Origin(shape, f"{table[-1] if table else source.description} ({shape.description})")

    source = Source.of(command, options, context, f"{stored.table('rows')} AS {quoted(alias)}")
    timed = source.columns[-1].name == TIMES
    time = source.columns[-1].type.element if timed else None
    keys = source.columns[: -1 - timed]
    moved = [quoted(key.name) for key in keys if key.name.lower() in source.partition_names]
    rest = f"* EXCLUDE ({', '.join(moved)})" if moved else "*"
    selected = joined([source.partition.sql, rest] if source.partition.columns else [rest])
    keys = with_partition_keys(source, [key for key in keys if quoted(key.name) not in moved])
    shape = Shape(keys, time, "stored", lambda: source.select(selected))
    filtered = bool({"where", "during", "partition_by"} & command.clauses.keys() or options["SAMPLE"])
    return Origin(shape, f"{'part of ' * filtered}the stored series {stored.name}", None if filtered else stored)


def _unshadowed(context: Context, name: str) -> Stored | None:
    """The stored series of that name, unless a temporary table or a registered frame hides it."""
    stored = context.workspace.catalog.find(name, "series")
    return None if stored is None or context.workspace.catalog.is_hidden(stored) else stored


def _only(candidates: list[Candidate], names: list[str], what: str) -> Candidate:
    if not candidates:
        raise Error(
            "the statement has no FROM, and the database has no series", "add FROM, or make one with CREATE SERIES"
        )
    if len(candidates) > 1:
        raise Error(
            f"the statement has no FROM, and the database has several {what}", f"add FROM and one of {listing(names)}"
        )
    return candidates[0]


def _tables_with_lists(context: Context) -> list[tuple[str, str, str]]:
    columns = context.database.fetch(
        "SELECT database_name, schema_name, table_name, data_type FROM duckdb_columns() "
        f"WHERE NOT internal AND database_name IN (current_database(), 'temp') AND schema_name != '{SCHEMA}' "
        f"AND NOT starts_with(table_name, '{PRIVATE}') ORDER BY table_name"
    )
    return list(
        dict.fromkeys(
            (database, schema, table) for database, schema, table, kind in columns if _NUMERIC_LIST.fullmatch(kind)
        )
    )
