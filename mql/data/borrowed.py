"""A DuckDB connection that belongs to the program around MQL, its host.

The host goes on using it between statements. So nothing is remembered of it, and the settings that MQL needs last for
one statement. They are the session's, so the host's other cursors never see them.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import duckdb

from mql.data.database import ARROW_LAYOUT, Database
from mql.data.failures import translated
from mql.data.memo import Memo
from mql.data.opening import isolated
from mql.data.query import PRIVATE, Query, literal, quoted
from mql.errors import Error

DuckDBConnection: TypeAlias = duckdb.DuckDBPyConnection

_POLICY, _OPEN_POLICY = "default_transaction_invalidation_policy", "current_transaction_invalidation_policy"
_LENIENT = "SYNTACTIC_ERRORS_DO_NOT_INVALIDATE"
_NEEDED = {"preserve_insertion_order": "true", **ARROW_LAYOUT}
# As in opening.py. Where the configuration is locked, MQL does without them.
_WANTED = {
    "errors_as_json": "true",
    _POLICY: _LENIENT,
    "pandas_analyze_sample": str(2**62),
    "python_enable_replacements": "false",
}
_CHANGES_A_SETTING = re.compile(r"(?i)(SET|RESET|PRAGMA)\b(?!\s+VARIABLE)")
_OF_THE_PARSER = ("integer_division", "preserve_identifier_case", "max_expression_depth")
_READ = (*_NEEDED, *_WANTED, "lock_configuration", "allowed_configs", "enable_external_access")
_SETTINGS = f"""
    SELECT name, value, scope = 'LOCAL', txid_current() FROM system.main.duckdb_settings()
    WHERE name IN ({", ".join(map(literal, _READ))})
"""


class BorrowedDatabase(Database):
    def __init__(self, connection: DuckDBConnection, read_only: bool, sandbox: bool) -> None:
        if read_only:
            hint = "open it with duckdb.connect(path, read_only=True), or give MQL the path"
            raise Error("MQL cannot make your own connection read-only", hint, code="unsupported")
        if sandbox:
            hint = "give MQL a path or nothing, and register the data"
            raise Error("MQL cannot put your own connection in a sandbox", hint, code="unsupported")
        self._host = connection
        # For each changed setting, the session's own value, or None if it followed the global one.
        self._changed: dict[str, str | None] = {}
        self._registered: set[int] = set()
        self._is_held = self._resets_policy = self._has_set_policy = False
        super().__init__(None, read_only=False, sandbox=False)

    def _open(self, path: Path | None, read_only: bool) -> tuple[DuckDBConnection, Callable[[], object]]:
        with self._if_usable():
            self._host.type("INTEGER")  # Unlike a query, this leaves a result that the host has yet to fetch.
        return self._host, lambda: None

    def close(self, tidy_up: Callable[[], None] = lambda: None) -> None:
        """Take away what was registered through MQL, and leave the connection open."""
        if self.is_closed:
            return
        try:
            with suppress(duckdb.Error):  # The host may have closed it first.
                self._outside_failed_transaction(lambda: self._leave(tidy_up))
        finally:
            self.is_closed = True
            self._caller.shutdown()

    def _leave(self, tidy_up: Callable[[], None]) -> None:
        self._restore()
        for name, view in self._views():
            if view in self._registered:  # The host may since have given the name to something of its own.
                self.unregister(name)
                self.tidy(f"DROP VIEW IF EXISTS temp.{quoted(name)}")  # A Spark table's is a plain view.
        self.frames.clear()
        tidy_up()

    def register(self, name: str, data: object) -> None:
        super().register(name, data)
        if not name.startswith(PRIVATE):
            self._registered |= {view for own, view in self._views() if own.encode().lower() == name.encode().lower()}

    def _views(self) -> list[tuple[Any, ...]]:
        return self._run("SELECT view_name, view_oid FROM system.main.duckdb_views() WHERE temporary AND NOT internal")

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        """At once and to its end, whatever has been asked to stop."""
        return self._host.execute(sql).fetchall()

    @contextmanager
    def held(self) -> Iterator[None]:
        if self._is_held or self.is_closed:
            yield
            return
        self.memo = Memo()
        self.frames = {name: frame._replace(may_be_replaced=True) for name, frame in self.frames.items()}
        try:
            self._is_held = True
            with translated(), self._if_usable():
                self._prepare()
            yield
        except Error as error:
            if error.code == "sandbox":
                error.message = "the connection does not allow" + error.message.partition("does not allow")[2]
                error.hint = "register the data, or open DuckDB without enable_external_access or lock_configuration"
            raise
        finally:
            self._is_held = False
            with suppress(duckdb.ConnectionException), translated():
                self._outside_failed_transaction(self._restore)

    def ask_parser(self, sql: str) -> list[tuple[Any, ...]]:
        """Not the host, whose storage version cannot be set for one session."""
        (values,) = self.recall(f"SELECT {', '.join(f'current_setting({name!r})::VARCHAR' for name in _OF_THE_PARSER)}")
        settings = "".join(f"{_setting(name, value)}; " for name, value in zip(_OF_THE_PARSER, values, strict=True))
        with translated(), isolated(parses_like_ours=True) as cursor:
            return cursor.execute(settings + sql).fetchall()

    def _bind(self, query: Query) -> Any:
        if _CHANGES_A_SETTING.match(query.text):  # It is meant for the host's settings, and may lock them.
            self._restore()
        try:
            return super()._bind(query)
        except duckdb.ParserException as error:
            with isolated(parses_like_ours=True) as cursor:
                _raise_with_position(error, cursor.execute(f"SELECT json_serialize_sql({literal(query.text)})"))
            raise
        except duckdb.InvalidInputException as error:
            # Under a locked configuration, DuckDB looks for a missing table among this module's variables.
            if name := re.search(r'Python Object "(\w+)" of type', str(error)):
                raise duckdb.CatalogException(f"Catalog Error: Table with name {name[1]} does not exist!") from None
            raise

    def _locate_failure(self, query: Query, error: duckdb.Error) -> None:
        """EXPLAIN would abort a transaction whose policy could not be changed."""
        _raise_with_position(error, self._host.execute(f"SELECT json_serialize_plan({literal(query.text)})"))

    def _prepare(self) -> None:
        self.expect_transaction()
        try:
            self._restore()  # In case a second Ctrl-C cut that short.
            rows = self._run(_SETTINGS)
        except duckdb.TransactionException:  # It has failed, so nothing but its end can run.
            return
        values, transaction = {name: value for name, value, *_ in rows}, rows[0][3]
        own = {name: value for name, value, is_own, _ in rows if is_own}
        # MQL's own readers and writers must not reach files that the host has put out of reach.
        self.sandbox = values["enable_external_access"] == "false"
        self._may_be_in_transaction = self._run("SELECT txid_current()") == [(transaction,)]

        def may_set(name: str) -> bool:
            return values["lock_configuration"] == "false" or name in values["allowed_configs"]

        changes = {name: value for name, value in (_NEEDED | _WANTED).items() if values[name] != value}
        for name in (name for name in changes if name in _NEEDED and not may_set(name)):
            raise Error(
                f"MQL needs {name} = {changes[name]}, and the connection's configuration is locked",
                f"before locking it, SET {name} = {changes[name]}, or name it in allowed_configs",
                code="unsupported",
            )
        changes = {name: value for name, value in changes.items() if may_set(name)}
        self._changed = {name: own.get(name) for name in changes}
        if changes:
            self._run("; ".join(_setting(name, value) for name, value in changes.items()))
        # DuckDB lists this one as global, but applies it only to the transaction in which it is set.
        self._resets_policy = values[_POLICY] != _LENIENT and may_set(_OPEN_POLICY)
        if self._resets_policy and self._may_be_in_transaction:
            self._has_set_policy = True
            self._run(f"SET {_OPEN_POLICY} = {literal(_LENIENT)}")

    def _restore(self) -> None:
        undoing = [_setting(name, value) for name, value in self._changed.items()]
        # A transaction that began meanwhile took MQL's policy for its own.
        if self._has_set_policy or (self._resets_policy and self._may_be_in_transaction):
            undoing += [f"SET {_OPEN_POLICY} = 'STANDARD_POLICY'"]
        if undoing:
            self._run("; ".join(undoing))
        self._changed = {}
        self._resets_policy = self._has_set_policy = False

    def _outside_failed_transaction(self, work: Callable[[], None]) -> None:
        """A failed transaction allows nothing but its end. So it is ended, and another failed one takes its place."""
        try:
            work()
        except duckdb.TransactionException:
            self._run("ROLLBACK")
            try:
                work()
            finally:
                self._run("BEGIN")
                self.fail_transaction()

    @contextmanager
    def _if_usable(self) -> Iterator[None]:
        try:
            yield
        except duckdb.ConnectionException:
            raise Error("the DuckDB connection is closed", "give MQL an open one", code="closed") from None
        except duckdb.ResourceInUseException:
            hint = "read it to its end or close it, or give MQL a cursor of its own"
            raise Error("the DuckDB connection is busy with an open result", hint, code="conflict") from None


def _raise_with_position(error: duckdb.Error, serialized: DuckDBConnection) -> None:
    """Raise the error as `errors_as_json` would have it, if serializing its query has met the same one."""
    ((text,),) = serialized.fetchall()
    failure = json.loads(text) if text and text.startswith('{"error":true') else {}
    kind, _, message = str(error).partition(": ")
    if "position" in failure and message.startswith(failure["error_message"]):
        raise type(error)(f"{kind}: {json.dumps(failure | {'exception_message': failure['error_message']})}") from None


def _setting(name: str, value: str | None) -> str:
    return f"RESET SESSION {name}" if value is None else f"SET SESSION {name} = {literal(value)}"
