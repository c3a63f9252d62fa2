"""Models and series, kept in the database as plain tables and views. docs/storage.md describes the format.

An object's parts lie in a schema of MQL's, and its name is a view of one of them. A view cannot be written to,
so an object never changes; and it exists exactly as long as its view does, whatever SQL does to that.
"""

import time
import uuid
from collections.abc import Mapping
from typing import NamedTuple

from mql.data.database import Database
from mql.data.failures import is_conflict
from mql.data.json_columns import to_json_arrays, values_sql
from mql.data.query import Piece, Query, literal, quoted
from mql.data.rows import Rows
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import did_you_mean, listing, without_passwords

FORMAT_VERSION = 2
SCHEMA = "_mql"

_HERE = "database_name = current_database()"
_VIEWED = f"""
    {SCHEMA}.objects JOIN duckdb_views()
    ON {_HERE} AND NOT internal
    AND regexp_extract(sql[-80:], '(?:FROM {SCHEMA}\\.|FROM \\(SELECT 1\\) AS )(\\w+)_rows;$', 1) = id
"""
_EMPTY_CATALOG = f"""
    CREATE SCHEMA {SCHEMA};
    CREATE TABLE {SCHEMA}.format AS SELECT {FORMAT_VERSION} AS version;
    CREATE TABLE {SCHEMA}.objects (id VARCHAR, kind VARCHAR, method VARCHAR, statement VARCHAR)
"""
_PARTS = f"""(
    SELECT table_name AS name, 'TABLE' AS form FROM duckdb_tables() WHERE {_HERE} AND schema_name = '{SCHEMA}'
    UNION ALL SELECT view_name, 'VIEW' FROM duckdb_views() WHERE {_HERE} AND schema_name = '{SCHEMA}'
)"""
_TRIES = 40
# A table takes at least a block of 256 KiB. A part within these bounds is a view that spells out its values instead.
_MOST_SPELT_ROWS, _MOST_SPELT_BYTES = 4096, 1 << 16
# Beside Arrow's own types, those whose text is exact and depends on no setting.
_SPELT_TYPES = {"date", "time", "timestamp", "hugeint", "uuid", "enum"}


class CatalogRaceError(Error):
    """Another connection has made the catalog since this transaction began."""


class StoredObject(NamedTuple):
    name: str
    id: str
    kind: str
    method: str
    statement: str

    def table(self, part: str) -> str:
        return f"{SCHEMA}.{quoted(f'{self.id}_{part}')}"


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database

    def check_format(self) -> bool:
        """Whether the database has a catalog. One of a later format is refused."""
        if not self._database.recall(
            f"FROM duckdb_tables() WHERE {_HERE} AND schema_name = '{SCHEMA}' AND table_name = 'format'"
        ):
            return False
        ((version,),) = self._database.recall(f"SELECT max(version) FROM {SCHEMA}.format")
        if version not in range(1, FORMAT_VERSION + 1):
            raise Error(
                f"the database is from a newer version of MQL: it has format {version}, not {FORMAT_VERSION}",
                "upgrade MQL; the file has not been changed",
                code="unsupported",
            )
        return True

    def all(self, kind: str | None = None) -> list[StoredObject]:
        if not self.check_format():
            return []
        rows = self._database.recall(
            f"SELECT view_name, id, kind, method, statement FROM {_VIEWED} "
            "WHERE schema_name = current_schema() ORDER BY view_name ASC"
        )
        return [stored for stored in map(StoredObject._make, rows) if kind in (None, stored.kind)]

    def find(self, name: str, kind: str) -> StoredObject | None:
        return next((stored for stored in self.all(kind) if stored.name.lower() == name.lower()), None)

    def get(self, name: str, kind: str, may_guess: bool = True) -> StoredObject:
        if found := self.find(name, kind):
            return found
        names = [stored.name for stored in self.all(kind)]
        others = f"the database has {listing(names)}" if names else f"make one with CREATE {kind.upper()}"
        raise Error(
            f"there is no {kind} {name}",
            did_you_mean(name, names, others) if may_guess else others,
            code="unknown_name",
        )

    def is_hidden(self, stored: StoredObject) -> bool:
        """Whether a temporary table or a registered frame has the object's name, so that SQL would read that."""
        temporary = (
            "SELECT table_name FROM duckdb_tables() WHERE temporary "
            "UNION ALL SELECT view_name FROM duckdb_views() WHERE temporary AND NOT internal"
        )
        # Registering a frame is no statement, so what was recalled may not have it.
        ask = self._database.fetch if stored.name.lower() in self._database.frames else self._database.recall
        return any(name.lower() == stored.name.lower() for (name,) in ask(temporary))

    def check_name(self, name: str, kind: str, replace: bool) -> None:
        """Only an object of the same kind may be replaced."""
        if self.find(name, kind):
            if not replace:
                raise Error(
                    f"the {kind} {name} already exists",
                    "choose another name; OR REPLACE would discard the old one",
                    code="already_exists",
                )
        elif self._database.fetch(
            "FROM information_schema.tables WHERE table_catalog IN (current_database(), 'temp') "
            f"AND table_schema = current_schema() AND lower(table_name) = lower({literal(name)})"
        ):
            raise Error(f"{name} already exists, and is not a {kind}", "choose another name", code="already_exists")

    def prepare(self) -> None:
        """Make the catalog if there is none. Outside a transaction, wait for another connection that is making it."""
        for tries_left in reversed(range(1 if self._database.in_transaction() else _TRIES)):
            try:
                with self._database.atomically():
                    if not self.check_format():
                        self._database.fetch(_EMPTY_CATALOG)
                return
            except Error as error:
                if not is_conflict(error):
                    raise
                if not tries_left:
                    raise CatalogRaceError(error.message, error.hint, code=error.code) from None
                time.sleep(0.05)

    def create(
        self, name: str, kind: str, method: str, statement: str, parts: Mapping[str, Rows | Piece], hidden: str = ""
    ) -> StoredObject:
        """Store the parts, and show the one called `rows`, less its hidden column, under the name.

        A part that is given as a query becomes a table, to which more rows can be added.
        """
        stored = StoredObject(name, f"o{uuid.uuid4().hex}", kind, method, without_passwords(statement))
        database = self._database
        self.prepare()
        shown = f"SELECT * {f'EXCLUDE ({hidden})' if hidden else ''} FROM {SCHEMA}.{stored.id}_rows"
        with Scratch(database) as scratch, database.atomically():
            for part, rows in parts.items():
                if isinstance(rows, Rows) and (spelt := _spelt(rows)):
                    database.fetch(f"CREATE VIEW {stored.table(part)} AS {spelt}")
                    if part == "rows":  # EXPORT DATABASE may write a view before another that it reads.
                        shown = f"{spelt} FROM (SELECT 1) AS {stored.id}_rows"
                else:
                    query = scratch.view(rows) if isinstance(rows, Rows) else rows
                    database.fetch(f"CREATE TABLE {stored.table(part)} AS ", query)
            # Unlike an update, this cannot conflict with another connection's.
            database.fetch(
                f"INSERT INTO {SCHEMA}.format SELECT {FORMAT_VERSION} FROM {SCHEMA}.format "
                f"HAVING max(version) < {FORMAT_VERSION}"
            )
            values = {field: getattr(stored, field) for field in ("id", "kind", "method", "statement")}
            database.fetch(
                Query(f"INSERT INTO {SCHEMA}.objects VALUES ($id, $kind, $method, $statement)", parameters=values)
            )
            database.fetch(f"CREATE OR REPLACE VIEW {quoted(name)} AS {shown}")
            self._sweep()
        return stored

    def drop(self, stored: StoredObject) -> None:
        with self._database.atomically():
            self._database.fetch(f"DROP VIEW {self._qualified(stored.name)}")
            self._sweep()

    def parts(self, stored: StoredObject) -> list[str]:
        prefix = f"{stored.id}_"
        names = self._database.recall(f"SELECT name FROM {_PARTS} WHERE starts_with(name, {literal(prefix)})")
        return sorted(name.removeprefix(prefix) for (name,) in names)

    def _qualified(self, name: str) -> str:
        (place,) = self._database.fetch("SELECT current_database(), current_schema()")
        return ".".join(map(quoted, (*place, name)))

    def _sweep(self) -> None:
        """Remove the objects whose views have gone."""
        self._database.fetch(f"DELETE FROM {SCHEMA}.objects WHERE id NOT IN (SELECT id FROM {_VIEWED})")
        for name, form in self._database.fetch(
            f"FROM {_PARTS} WHERE regexp_matches(name, '^o[0-9a-f]{{32}}_') "
            f"AND name[:33] NOT IN (SELECT id FROM {SCHEMA}.objects)"
        ):
            self._database.fetch(f"DROP {form} {SCHEMA}.{quoted(name)}")


def _spelt(rows: Rows) -> str | None:
    """A query that has the same rows written into it, if they are few."""
    leaves = [leaf for _, kind in rows.columns for leaf in kind.leaves]
    if (
        len(rows) > _MOST_SPELT_ROWS
        or rows.table.nbytes > _MOST_SPELT_BYTES
        or not all(leaf.id in _SPELT_TYPES or (leaf.is_native and leaf.id != "null") for leaf in leaves)
        or any(kind.collation for _, kind in rows.columns)
    ):
        return None
    pairs = zip(rows.columns, rows.distinct_names(), to_json_arrays(rows), strict=True)
    sql = ", ".join(f"{values_sql(literal(array), kind)} AS {quoted(name)}" for (_, kind), name, array in pairs)
    return f"SELECT {sql}" if len(sql) <= _MOST_SPELT_BYTES else None
