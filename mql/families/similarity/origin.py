"""Where a search finds its series: in FROM, or else in the only place that the database has."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.catalog import SCHEMA, Stored
from mql.data.query import PRIVATE, joined, quoted
from mql.errors import Error
from mql.families.similarity.layout import Lists
from mql.families.similarity.shapes import POINTS, TIMES, Shape, shape_of
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.syntax.tokens import QUOTED, WORD, Token, is_dotted_name
from mql.syntax.tree import Command, Sql
from mql.wording import listing

Candidate = TypeVar("Candidate")

_NUMERIC_LIST = re.compile(r"(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\))\[\d*\]")


class Origin(NamedTuple):
    shape: Shape
    description: str
    source: Source
    # The stored series, if the search reads the whole of one as it is.
    stored: Stored | None = None


def origin_of(command: Command, options: Options, context: Context) -> Origin:
    table, alias, stored = None, "", None
    if written := command.part("from"):
        stored, alias = _stored_in(written, context)
    elif everything := context.workspace.catalog.all("series"):
        stored, alias = _only(everything, [one.name for one in everything], "series"), everything[0].name
    else:
        tables = _tables_with_lists(context)
        table = _only(tables, [name for *_, name in tables], "tables with a numeric list column")

    if stored is None or {"group_by", "sequence_by"} & command.clauses.keys() or not _takes_points(command, alias):
        instead = ".".join(map(quoted, table)) if table else quoted(alias) if stored and not written else None
        source = Source.of(command, options, context, instead)
        shape = shape_of(command, source)
        return Origin(shape, f"{table[-1] if table else source.description} ({shape.description})", source)

    source = Source.of(command, options, context, f"{stored.table('rows')} AS {quoted(alias)}")
    timed = source.columns[-1].name == TIMES
    time = source.columns[-1].type.element if timed else None
    keys = source.columns[: -1 - timed]
    moved = [quoted(key.name) for key in keys if key.name.lower() in source.partition_names]
    rest = f"* EXCLUDE ({', '.join(moved)})" if moved else "*"
    selected = joined([source.partition.sql, rest] if source.partition.columns else [rest])
    keys = with_partition_keys(source, [key for key in keys if quoted(key.name) not in moved])
    shape = Shape(Lists(keys), time, "stored", source.select(selected))
    filtered = bool({"where", "during", "partition_by"} & command.clauses.keys() or options.get("SAMPLE"))
    return Origin(
        shape, f"{'part of ' * filtered}the stored series {stored.name}", source, None if filtered else stored
    )


def _stored_in(written: Sql, context: Context) -> tuple[Stored | None, str]:
    """The stored series that is all of a from-clause, unless something hides it, and the name that it goes by."""
    tokens, alias = written.without_alias().tokens, written.tokens[-1].value
    if len(tokens) > 2 and tokens[1].key == ":":  # An alias before the name.
        tokens, alias = tokens[2:], tokens[0].value
    if len(tokens) % 2 == 0:  # An alias without AS.
        tokens = tokens[:-1]
    path, catalog = _path(tokens), context.workspace.catalog
    if not path or written.tokens[-1].kind not in (WORD, QUOTED):
        return None, alias
    *place, name = path
    if place:
        ((database, schema),) = context.database.fetch("SELECT lower(current_database()), lower(current_schema())")
        if place not in ([schema], [database], [database, schema]):
            return None, alias
    elif any(definition.cte.name == name for definition in context.scope):
        return None, alias
    stored = catalog.find(name, "series")
    return None if stored is None or catalog.is_hidden(stored) else stored, alias


def _takes_points(command: Command, alias: str) -> bool:
    """Whether OF leaves a stored series as it is, so that its times still fit."""
    paths = [_path(part.without_alias().tokens) for part in command.parts("of")]
    return paths in ([], [[POINTS.name]], [[alias.lower(), POINTS.name]])


def _path(tokens: Sequence[Token]) -> list[str]:
    """The parts of a dotted name in lower case, or nothing if it is not one."""
    return [token.value.lower() for token in tokens[::2]] if is_dotted_name(tokens) else []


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
