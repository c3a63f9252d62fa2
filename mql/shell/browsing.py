"""The commands that show what the database holds."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from mql import demo
from mql.data.arrow import from_texts
from mql.data.rows import Rows
from mql.data.schema import Table
from mql.data.types import VARCHAR, Column
from mql.errors import Error
from mql.interpreter import Interpreter
from mql.result import Result
from mql.shell.session import Session
from mql.wording import did_you_mean, listing


def show_tables(session: Session, pattern: str) -> None:
    tables = _matching(session.interpreter.tables(), pattern or "*")
    rows = [(table.name, _kind(table), listing(name for name, _ in table.columns)) for table in tables]
    _show(session, ["name", "kind", "columns"], rows)
    if not tables and not pattern and session.at_prompt:
        session.say("LOAD TABLE name FROM 'file' reads one, and .demo loads some to try")


def show_schema(session: Session, pattern: str) -> None:
    known = session.interpreter.tables()
    if not (tables := _matching(known, pattern or "*")) and pattern:
        if columns := session.interpreter.columns(pattern):
            return _show(session, ["column", "type"], columns)
        hint = did_you_mean(pattern, [table.name for table in known], ".tables lists them")
        raise Error(f"there is no table {pattern}", hint)
    if pattern and len(tables) == 1:
        return _show(session, ["column", "type"], tables[0].columns)
    return _show(session, ["table", "column", "type"], [(t.name, *column) for t in tables for column in t.columns])


def show_models(session: Session, _: str) -> None:
    models = [(model.name, model.method, model.statement) for model in session.interpreter.models()]
    _show(session, ["name", "method", "statement"], models)


def only_in_memory(interpreter: Interpreter) -> list[str]:
    """The user's tables that closing the database would lose."""
    query = "SELECT database_name FROM duckdb_databases() WHERE coalesce(path, ':memory:') ^@ ':memory:'"
    fleeting = {name for (name,) in interpreter.execute(query).fetchall()} - {demo.DATABASE}
    return [table.name for table in interpreter.tables() if table.database in fleeting]


def _kind(table: Table) -> str:
    return {"temp": "temporary ", demo.DATABASE: "demo "}.get(table.database, "") + table.kind


def _matching(tables: Sequence[Table], pattern: str) -> list[Table]:
    pattern = pattern.lower()
    named = [table for table in tables if table.name.lower() == pattern]
    return named or [
        table
        for table in tables
        if any(
            fnmatchcase(".".join(table.path[at:]).lower(), pattern.replace("%", "*")) for at in range(len(table.path))
        )
    ]


def _show(session: Session, names: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    arrays = [from_texts([row[at] for row in rows]) for at in range(len(names))]
    most, session.most_rows = session.most_rows, None  # A list of what there is must be whole.
    try:
        session.show(Result(Rows.of([Column(name, VARCHAR) for name in names], arrays)))
    finally:
        session.most_rows = most
