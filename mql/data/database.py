"""The connection to DuckDB."""

import re
import threading
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from mql.data.failures import ON_SPARK, translated
from mql.data.frames import Frame, readable
from mql.data.memo import Memo
from mql.data.opening import open_connection, start_session
from mql.data.query import PRIVATE, Piece, Query, literal, quoted
from mql.data.rows import Rows, columns_of, in_transit, rows_of
from mql.data.spark.tables import SparkTable, is_spark_frame, require_spark
from mql.data.stop import Stop, awaited
from mql.data.types import Column
from mql.errors import Error
from mql.threads import DaemonPool
from mql.wording import did_you_mean

Outcome = TypeVar("Outcome")

_UNITS = {"bytes": 0, "KiB": 1, "MiB": 2, "GiB": 3, "TiB": 4, "PiB": 5}
# Under other values, columns come in a layout that kernels do not read.
ARROW_LAYOUT = {
    "arrow_large_buffer_size": "false",
    "arrow_lossless_conversion": "false",
    "arrow_output_list_view": "false",
    "arrow_output_version": "1.0",
}


class Database:
    def __init__(self, path: Path | None, read_only: bool, sandbox: bool, memory_limit: int | None = None) -> None:
        self.sandbox, self._first_memory_limit = sandbox, memory_limit
        self._caller = DaemonPool(1, "mql-sql")
        self.is_closed = self._in_own_transaction = self._may_be_in_transaction = False
        self.spark_tables = SparkTables(self)
        # Whether the statement's own transaction is to begin with its first query, as it may never make one.
        self._begins_when_needed = False
        # What the user has registered, by its name in lower case.
        self.frames: dict[str, Frame] = {}
        self.has_python_functions = False
        self.memo = Memo()
        self.stop = Stop()
        self._connection, self._remove_spills = self._open(path, read_only)
        self._first_connection = self._connection
        self.path = path and path.resolve()

    def _open(self, path: Path | None, read_only: bool) -> tuple[duckdb.DuckDBPyConnection, Callable[[], object]]:
        return open_connection(path, read_only, self.sandbox, self._first_memory_limit)

    def held(self) -> AbstractContextManager[None]:
        """Around each use. A connection of MQL's own is always ready, but a borrowed one is not."""
        return nullcontext()

    def close(self, tidy_up: Callable[[], None] = lambda: None) -> None:
        """`tidy_up` is the last use of the connection."""
        tidy_up()
        self.is_closed = True
        self._caller.shutdown()
        with translated():
            self._first_connection.close()  # That closes those that were made from it.
        self._remove_spills()

    def renew(self) -> None:
        """Go on in a new connection to the same database, which has none of this one's frames, seeds or temporaries."""
        with translated():
            if self._connection is not self._first_connection:
                self._connection.close()
            self._connection = self._first_connection.cursor()
            start_session(self._connection)
        self.frames.clear()
        self.spark_tables = SparkTables(self)

    def run(self, *pieces: Piece, chunk_rows: int = 0) -> Rows:
        """Run one statement to its end. Long lists come faster in chunks, whose buffers need not grow so often."""
        query = Query(*pieces)
        return self._wait(query, lambda: rows_of(self._bind(query), chunk_rows))

    def fetch(self, *pieces: Piece) -> list[tuple[Any, ...]]:
        query = Query(*pieces)
        return self._wait(query, lambda: self._connection.execute(query.text, query.parameters).fetchall())

    def recall(self, sql: str) -> list[tuple[Any, ...]]:
        """As `fetch`, for a question about the catalog, a stored object or the settings."""
        return self.memo.recall(sql, lambda: self.fetch(sql))

    def ask_parser(self, sql: str) -> list[tuple[Any, ...]]:
        """As `fetch`, for a query that only turns SQL into a parse tree or back."""
        return self.fetch(sql)

    def stream(self, *pieces: Piece, rows: int) -> Generator[pa.RecordBatch, None, None]:
        """A query's rows in batches. Nothing else can run until the iterator is used up or closed."""
        query = Query(*pieces)
        with ExitStack() as opened:  # It closes even a reader that was made just as the wait was given up.
            reader = self._wait(
                query, lambda: opened.enter_context(in_transit(self._bind(query)).to_arrow_reader(rows))
            )
            while (batch := self._wait(query, lambda: next(reader, None))) is not None:
                yield batch

    def tidy(self, sql: str) -> None:
        """Undo something, whatever has been asked to stop. In an aborted transaction that is left to its rollback."""
        with suppress(duckdb.Error):
            self._connection.execute(sql).fetchall()

    def probe(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query over files beside the user's transaction, which a failure then leaves alone."""
        with translated(), self._connection.cursor() as cursor:
            return self._wait(None, lambda: cursor.execute(sql).fetchall(), cursor)

    def describe(self, *pieces: Piece) -> list[Column]:
        """A query's columns, without running it."""
        query = Query(*pieces)
        return self._wait(query, lambda: columns_of(self._bind(query)))

    @cached_property
    def keywords(self) -> frozenset[str]:
        """The words that need quotes, as names, in some place or other."""
        words = self.fetch("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category != 'unreserved'")
        return frozenset(word for (word,) in words)

    def has_table(self, name: str) -> bool:
        """Whether a table or view goes by this name, alone or after its schema or database."""
        places = ("''", "table_schema || '.'", "table_catalog || '.'", "table_catalog || '.' || table_schema || '.'")
        spellings = f"[{', '.join(f'{place} || table_name' for place in places)}]"
        return bool(
            self.fetch(
                f"FROM information_schema.tables WHERE lower({literal(name)}) IN [lower(s) FOR s IN {spellings}]"
            )
        )

    def no_rows(self, columns: Sequence[Column]) -> Rows:
        nulls = (f"CAST(NULL AS {kind.sql}) AS {quoted(name)}" for name, kind in columns)
        return self.run(f"SELECT {', '.join(nulls)} LIMIT 0")

    def register(self, name: str, data: object) -> None:
        self.spark_tables.remove(name)
        self.frames.pop(name.lower(), None)
        if is_spark_frame(data):
            self.spark_tables.add(name, data)
            return
        frame = readable(data)
        self._wait(None, lambda: self._connection.register(name, frame.data))
        if not name.startswith(PRIVATE):
            self.frames[name.lower()] = frame._replace(name=name, may_be_replaced=self.in_transaction())

    def doubt_frames(self, statement: str) -> None:
        """After a statement that may have put something else under the name of a frame."""
        for name in (name for name in self.frames if name.replace('"', '""') in statement.lower().replace("''", "'")):
            self.frames[name] = self.frames[name]._replace(may_be_replaced=True)

    def unregister(self, name: str) -> None:
        with suppress(duckdb.Error):  # As in `tidy`.
            self._connection.unregister(name)

    def withdraw(self, name: str) -> None:
        """Undo the user's `register`. DuckDB leaves alone whatever has since taken the name."""
        key = str(name).lower()
        if self.spark_tables.remove(key):
            return
        if not (frame := self.frames.get(key)):
            hint = did_you_mean(key, self.frames, "a table or a view of the database goes with DROP")
            raise Error(f"nothing is registered as {name}", hint, code="unknown_name")
        self._wait(None, lambda: self._connection.unregister(frame.name))
        del self.frames[key]

    def add_function(self, name: str, call: Callable[..., object], kinds: Sequence[str], result: str) -> None:
        """It is called for each row, NULLs included. One without arguments would otherwise be taken for a constant."""
        self._check_ready()
        self.has_python_functions = True
        how: Any = {"null_handling": "special", "side_effects": not kinds}
        with translated():
            parameters: Any = list(map(self._connection.type, kinds))
            self._connection.create_function(name, call, parameters, self._connection.type(result), **how)

    def remove_function(self, name: str) -> None:
        with suppress(duckdb.Error):  # As in `tidy`.
            self._connection.remove_function(name)

    @contextmanager
    def function(
        self,
        work: Callable[..., pa.Array],
        parameters: Sequence[str],
        result: str,
        is_thread_safe: bool = False,
        is_called_once: bool = False,
    ) -> Iterator[str]:
        """Name a SQL function of one `row(...)`, which gives `work` its fields as Arrow columns, a batch at a time.

        DuckDB copies a call into each condition on its result. `is_called_once` prevents that, but a join can then no
        longer spare the function any rows.
        """
        name = f"{PRIVATE}{uuid.uuid4().hex}"  # Connections to one file share their functions.
        turn = nullcontext() if is_thread_safe else threading.Lock()
        held = [work]  # After an aborted transaction, DuckDB cannot remove the function, and would keep its model.

        def call(rows: pa.ChunkedArray) -> pa.Array:
            with turn:
                return held[0](*rows.flatten())

        fields = ", ".join(f"c{at} {kind}" for at, kind in enumerate(parameters))
        kinds: Any = [[self._connection.type(f"STRUCT({fields})")], self._connection.type(result)]
        how: Any = {"type": "arrow", "null_handling": "special", "side_effects": is_called_once}
        with translated():
            self._connection.create_function(name, call, *kinds, **how)
        try:
            yield name
        finally:
            held.clear()
            self.remove_function(name)

    def limits(self) -> tuple[int, float]:
        """The settings `threads` and `memory_limit`, the second in bytes. All work on columns first asks for them."""
        asked = ", ".join(f"current_setting('{name}')" for name in ("threads", "memory_limit", *ARROW_LAYOUT))
        ((threads, memory, *layout),) = self.recall(f"SELECT {asked}")
        for (name, needed), value in zip(ARROW_LAYOUT.items(), layout, strict=True):
            if str(value).lower() != needed:
                raise Error(f"this statement needs {name} at its default", f"RESET {name}", code="unsupported")
        size = re.fullmatch(r"([\d.]+) (\w+)", memory)
        return threads, float(size[1]) * 1024 ** _UNITS[size[2]] if size and size[2] in _UNITS else float("inf")

    def files(self) -> list[Path]:
        """The files of this database and of all that are attached to it."""
        return [Path(path) for (path,) in self.probe("SELECT path FROM duckdb_databases() WHERE path IS NOT NULL")]

    def spill_folder(self) -> Path:
        ((folder,),) = self.probe("SELECT current_setting('temp_directory')")  # A stream may hold the connection.
        if not folder:
            hint = "SET temp_directory to a folder, or SET memory_limit higher"
            raise Error(
                "the rows do not fit in memory_limit, and there is no folder to spill them to", hint, code="memory"
            )
        return Path(folder)

    def progress(self) -> float | None:
        """How much of the running query is done. Any thread may ask."""
        percent = self._connection.query_progress()
        return percent / 100 if percent > 0 else None

    def is_aborted(self) -> bool:
        try:
            self.fetch("SELECT 1")
        except Error:
            return True
        return False

    def fail_transaction(self) -> None:
        """Abort the user's transaction, if one is open, as a failure inside DuckDB would."""
        self.tidy("SELECT error('')")

    def in_transaction(self) -> bool:
        if self._in_own_transaction:
            return True
        if self._may_be_in_transaction:
            self._may_be_in_transaction = self.fetch("SELECT txid_current()") == self.fetch("SELECT txid_current()")
        return self._may_be_in_transaction

    def expect_transaction(self) -> None:
        """To be called before the user's SQL may begin one. At other times, `in_transaction` need not ask DuckDB."""
        self._may_be_in_transaction = True

    @contextmanager
    def atomically(self, only_reads: bool = False) -> Iterator[None]:
        """Make several queries read one state, and their writes one: in the open transaction, or else in a new one."""
        if self.in_transaction():
            yield
            return
        self._check_ready()
        try:
            self._in_own_transaction = self._begins_when_needed = True
            if not only_reads:
                self._begin_if_due()
            yield
            self._check_ready()
            if not self._begins_when_needed:
                with translated():
                    # COMMIT alone would roll an aborted transaction back, and report success.
                    self._connection.execute("SELECT 1; COMMIT")
        except BaseException:
            self.tidy("ROLLBACK")
            raise
        finally:
            self._in_own_transaction = self._begins_when_needed = False

    def _begin_if_due(self) -> None:
        """Neither this nor COMMIT is waited for on another thread, so no request to stop can hide that it happened."""
        if self._begins_when_needed:
            self._begins_when_needed = False
            with translated():
                self._connection.execute("BEGIN")

    def _check_ready(self) -> None:
        if self.is_closed:
            raise Error("the database is closed", "connect again", code="closed")
        self.stop.check_cancelled()

    def _wait(self, query: Query | None, call: Callable[[], Outcome], cursor: Any = None) -> Outcome:
        """Make the call on another thread, since DuckDB does not always notice Ctrl-C by itself."""
        self._check_ready()
        self._begin_if_due()
        future, interrupt = self._caller.submit(call), (cursor or self._connection).interrupt
        try:
            self.stop.interrupt_query = interrupt
            with translated(query):
                return awaited(future, self.stop.check_cancelled, interrupt)
        finally:
            self.stop.interrupt_query = None

    def _bind(self, query: Query) -> Any:
        try:
            return self._connection.sql(query.text, params=query.parameters or None)
        except (duckdb.BinderException, duckdb.CatalogException) as error:
            if '"exception_type"' not in str(error):
                self._locate_failure(query, error)
            raise

    def _locate_failure(self, query: Query, error: duckdb.Error) -> None:
        """A relation's errors lack their position, which EXPLAIN gives without running anything."""
        explain = Query("EXPLAIN ", query)
        with translated(explain):
            self._connection.execute(explain.text, explain.parameters).fetchall()


class SparkTables:
    """Spark tables as this DuckDB sees them: their columns can be described, but reading a row is an error."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # By the text of the error that guards each, which shows in the plan of any query that reads it.
        self._tables: dict[str, SparkTable] = {}

    def __bool__(self) -> bool:
        return bool(self._tables)

    def named(self, name: str) -> SparkTable | None:
        return next((table for table in self._tables.values() if table.name.lower() == name.lower()), None)

    def add(self, name: str, frame: Any, release: Callable[[], None] | None = None) -> None:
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
        self._tables[guard] = SparkTable(name, frame, empty.rename_columns([name for name, _ in columns]), release)
        database.fetch(f"CREATE OR REPLACE TEMP VIEW {quoted(name)} AS SELECT {guarded} WHERE {failure}")

    def remove(self, name: str) -> bool:
        """Says whether there was one."""
        guards = [guard for guard, table in self._tables.items() if table.name.lower() == name.lower()]
        for guard in guards:
            if release := self._tables.pop(guard).release:
                release()
            self._database.tidy(f"DROP VIEW IF EXISTS temp.{quoted(name)}")
        return bool(guards)

    def remove_made(self) -> None:
        """Those that MQL has made, which take room on the executors."""
        for name in [table.name for table in self._tables.values() if table.release]:
            self.remove(name)

    def read_by(self, query: Query) -> SparkTable | None:
        if not self._tables:
            return None
        plan = self._database.fetch("EXPLAIN (FORMAT json) ", query)[-1][1]
        return next(filter(None, map(self._tables.get, re.findall(rf"{ON_SPARK}\w+", plan))), None)
