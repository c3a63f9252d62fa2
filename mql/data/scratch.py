"""Tables and files that last for one statement."""

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pyarrow as pa

from mql.data.database import Database
from mql.data.query import PRIVATE, Piece
from mql.data.rows import Rows


class _Lent:
    """Rows that can be taken back. A transaction holds on to what its dropped views read, until it ends."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def take_back(self) -> None:
        self.table = pa.Table.from_batches([], self.table.schema)

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class Scratch(ExitStack):
    def __init__(self, database: Database, is_brief: bool = False) -> None:
        """A brief one ends before its statement does, and frees the memory of its views then."""
        super().__init__()
        self.database, self._is_brief = database, is_brief
        self.viewed_columns: set[str] = set()
        self.named: dict[str, Rows] = {}
        self._numbers = count(1)
        self._folder: Path | None = None

    def table(self, *query: Piece) -> str:
        """Run a query once, and return the name of its rows."""
        name = self._name()
        self.callback(self.database.tidy, f"DROP TABLE IF EXISTS temp.{name}")
        self.database.fetch(f"CREATE OR REPLACE TEMP TABLE {name} AS ", *query)
        return name

    def table_of_batches(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> str:
        """Gather a stream into a table, holding one batch at a time."""
        batch_name = self._name()
        self.callback(self.database.unregister, batch_name)
        lent = _Lent(schema.empty_table())
        self.database.register(batch_name, lent)
        table = self.table(f"FROM {batch_name}")
        for batch in batches:
            lent.table = pa.Table.from_batches([batch])
            self.database.fetch(f"INSERT INTO {table} FROM {batch_name}")
        return table

    def view(self, rows: Rows) -> str:
        """A query that reads the rows where they lie."""
        name = self._name()
        self.callback(self.database.unregister, name)
        self.viewed_columns.update(column.name for column in rows.columns)
        data = rows.numbered()
        if self._is_brief:  # Other rows are given as they are, so that DuckDB knows their number when it plans a join.
            data = _Lent(data)
            self.callback(data.take_back)
        self.database.register(name, data)
        return f"SELECT {rows.select_list()} FROM {name}"

    def name_rows(self, name: str, rows: Rows) -> None:
        """Let SQL read the rows under a name, unless a table has it already."""
        if not self.database.is_aborted() and not self.database.has_table(name):
            self.named[name], query = rows, self.view(rows)
            self.callback(self.database.tidy, f"DROP VIEW IF EXISTS temp.{name}")
            self.database.fetch(f"CREATE TEMP VIEW {name} AS {query}")

    def spark_table(self, frame: object) -> str:
        name = self._name()
        self.callback(self.database.spark_tables.remove, name)
        self.database.spark_tables.add(name, frame)
        return name

    def file(self) -> Path:
        if self._folder is None:
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mql-")))
        return self._folder / self._name()

    def copy_of(self, pipe: Path) -> Path:
        """What a pipe gives, in a file that can be read more than once."""
        copy = self.file()
        with pipe.open("rb") as source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        return copy

    def _name(self) -> str:
        return f"{PRIVATE}{next(self._numbers)}"
