"""Spark tables as the driver's DuckDB sees them: their columns can be described, but reading a row is an error."""

import re
import uuid
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from mql.data.failures import ON_SPARK, sandbox_refusal
from mql.data.query import Query, literal, quoted
from mql.errors import Error, Span

if TYPE_CHECKING:
    from mql.data.database import Database


class SparkTable(NamedTuple):
    name: str
    frame: Any
    empty: pa.Table


def is_spark_frame(frame: object) -> bool:
    return type(frame).__module__.startswith("pyspark.sql.")


def require_spark(sandbox: bool, span: Span | None = None) -> None:
    """To be called before the modules that need pyspark are imported."""
    if sandbox:
        raise sandbox_refusal("Spark", span)
    # Any folder of that name is found too, such as the logs that stay when pyspark is uninstalled.
    if not (found := find_spec("pyspark")) or not found.origin:
        hint = """install it with pip install ".[spark]" or uv sync --extra spark, in MQL's folder"""
        raise Error("Spark needs pyspark, which is not installed", hint, span)


class SparkTables:
    def __init__(self, database: "Database") -> None:
        self._database = database
        # By the text of the error that guards each, which shows in the plan of any query that reads it.
        self._tables: dict[str, SparkTable] = {}

    def add(self, name: str, frame: Any) -> None:
        require_spark(self._database.sandbox)
        from mql.data.spark.sources import without_rows

        database, guard = self._database, f"{ON_SPARK}{uuid.uuid4().hex}"
        empty, failure = without_rows(frame), f"error({literal(guard)})"
        try:
            database.register(name, empty)
            columns = database.describe(f"FROM {quoted(name)}")
        finally:
            database.unregister(name)
        guarded = ", ".join(f"CAST({failure} AS {kind.sql}) AS {quoted(column)}" for column, kind in columns)
        self._tables[guard] = SparkTable(name, frame, empty.rename_columns([column.name for column in columns]))
        database.fetch(f"CREATE OR REPLACE TEMP VIEW {quoted(name)} AS SELECT {guarded} WHERE {failure}")

    def remove(self, name: str) -> None:
        for guard in [guard for guard, table in self._tables.items() if table.name.lower() == name.lower()]:
            del self._tables[guard]
            self._database.tidy(f"DROP VIEW IF EXISTS temp.{quoted(name)}")

    def read_by(self, query: Query) -> SparkTable | None:
        if not self._tables:
            return None
        plan = self._database.fetch("EXPLAIN (FORMAT json) ", query)[-1][1]
        return next(filter(None, map(self._tables.get, re.findall(rf"{ON_SPARK}\w+", plan))), None)
