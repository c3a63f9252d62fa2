"""What a database holds, for people to browse. Nothing here reads a table's rows, or can abort a transaction."""

import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mql.data.catalog import SCHEMA, Catalog
from mql.data.database import Database
from mql.data.query import PRIVATE
from mql.data.scratch import Scratch

_HEAD = 1 << 16
_SMALL = 1 << 20
_COLUMNS = f"""
    WITH relations AS (
        SELECT table_oid, 'table' AS kind FROM duckdb_tables()
        UNION ALL SELECT view_oid, 'view' FROM duckdb_views() WHERE NOT internal
    )
    SELECT database_name, schema_name, table_name, kind, in_search_path(database_name, schema_name),
        database_name = current_database() AND schema_name = current_schema(), column_name, data_type
    FROM duckdb_columns() JOIN relations USING (table_oid)
    WHERE schema_name != '{SCHEMA}' AND NOT starts_with(table_name, '{PRIVATE}')
    ORDER BY lower(table_name) ASC, database_name = 'temp' DESC, 6 DESC, 5 DESC, 1, 2, column_index ASC
"""


class Table(NamedTuple):
    # The shortest name that reaches it: its own, or its database's, its schema's and its own.
    path: tuple[str, ...]
    # One of table, view, model, series and calendar.
    kind: str
    database: str
    # Each column's name and SQL type.
    columns: list[tuple[str, str]]

    @property
    def name(self) -> str:
        return ".".join(self.path)


class SqlVocabulary(NamedTuple):
    """DuckDB's words."""

    keywords: frozenset[str]
    # Those that need quotes as names.
    reserved: frozenset[str]
    functions: frozenset[str]
    settings: frozenset[str]


def tables(database: Database) -> list[Table]:
    stored = {found.name: found.kind for found in Catalog(database).all()}
    listed, taken = [], set()
    for (catalog, schema, name, kind, in_sight, here), rows in groupby(database.fetch(_COLUMNS), lambda row: row[:6]):
        path = (name,) if in_sight and name.lower() not in taken else (catalog, schema, name)
        if in_sight:
            taken.add(name.lower())
        columns = [row[6:] for row in rows if row[6] is not None]
        listed.append(Table(path, stored.get(name, kind) if here else kind, catalog, columns))
    return listed


def vocabulary(database: Database) -> SqlVocabulary:
    def words(query: str) -> frozenset[str]:
        return frozenset(word for (word,) in database.probe(query))

    return SqlVocabulary(
        words("SELECT upper(keyword_name) FROM duckdb_keywords()"),
        words("SELECT upper(keyword_name) FROM duckdb_keywords() WHERE keyword_category != 'unreserved'"),
        words(r"SELECT function_name FROM duckdb_functions() WHERE function_name ~ '[a-z]\w*'"),
        words("SELECT name FROM duckdb_settings()"),
    )


def file_columns(file: Path) -> list[tuple[str, str]]:
    """Read the start of a file as LOAD TABLE would, in a database of its own."""
    from mql.data.files.archives import first_bytes
    from mql.data.files.reading import ReadOptions, Report
    from mql.data.files.tables import table_query

    if not file.is_file():  # Reading a pipe would use it up.
        return []
    database = Database(None, read_only=False, sandbox=False)
    try:
        with Scratch(database) as scratch:
            if file.suffix.lower() != ".parquet" and file.stat().st_size > (
                _SMALL if file.suffix == ".xlsx" else _HEAD
            ):
                head = scratch.file().with_suffix(Path(re.sub(r"\.(gz|bz2|xz|zst)$", "", file.name)).suffix)
                head.write_bytes(first_bytes(file, _HEAD).rpartition(b"\n")[0])
                file = head
            query = table_query(scratch, str(file), ReadOptions(), Report())
            return [(name, kind.sql) for name, kind in database.describe(query)]
    finally:
        database.close()
