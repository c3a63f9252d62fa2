"""A table or query of a SQLite file. SQLite types each value, not each column, so all values are looked at."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from mql.data.files.reading import ReadOptions, Report
from mql.data.files.spellings import iso_dates
from mql.data.query import literal, quoted
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import did_you_mean, listing

_ROWS_PER_BATCH = 50_000
# A value's storage class, with the integers that a double would round set apart.
# SQLite's own import leaves '' for an empty field, even among numbers.
_CLASS = (
    "CASE WHEN typeof({0}) = 'integer' AND {0} NOT BETWEEN -9e15 AND 9e15 THEN 'long' "
    "WHEN {0} = '' COLLATE BINARY THEN 'null' ELSE typeof({0}) END"
)


def read_sqlite(scratch: Scratch, path: Path, options: ReadOptions, report: Report) -> str:
    stop = scratch.database.stop
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.set_progress_handler(stop.check_cancelled, 100_000)  # An exception in it interrupts the query.
            connection.execute("BEGIN")  # Both passes see the same rows.
            return _read(scratch, connection, options, report)
    except sqlite3.Error as error:
        stop.check_cancelled()
        if str(error) == "interrupted":  # By the program's own handler of a signal.
            raise KeyboardInterrupt from None
        raise Error(f"SQLite says: {error}", "check TABLE or QUERY, and the file") from None


def _read(scratch: Scratch, connection: sqlite3.Connection, options: ReadOptions, report: Report) -> str:
    truths = []
    if options.query and not options.table:
        query = options.query.strip().removesuffix(";")
    else:
        table = _choose_table(connection, options)
        report.choices.append(f"table {table}")
        query = f"SELECT * FROM {quoted(table)}"
        truths = [
            name
            for (name,) in connection.execute("SELECT name FROM pragma_table_info(?) WHERE type LIKE 'bool%'", [table])
        ]
    names = [column[0] for column in connection.execute(f"SELECT * FROM ({query}\n) LIMIT 0").description]
    aliases = [f"c{at}" for at in range(len(names))]
    source = f"WITH __mql_source({', '.join(aliases)}) AS ({query}\n)"

    found = ", ".join(f"group_concat(DISTINCT {_CLASS.format(alias)})" for alias in aliases)
    kinds = [_arrow_type(text) for text in connection.execute(f"{source} SELECT {found} FROM __mql_source").fetchone()]
    schema = pa.schema(zip(aliases, kinds, strict=True))
    rows = connection.execute(f"{source} SELECT * FROM __mql_source")
    table = scratch.table_of_batches(schema, _batches(rows, schema))
    typed = (_typed(scratch, table, field, name in truths) for field, name in zip(schema, names, strict=True))
    return (
        f"SELECT {', '.join(f'{sql} AS {quoted(name)}' for sql, name in zip(typed, names, strict=True))} FROM {table}"
    )


def _choose_table(connection: sqlite3.Connection, options: ReadOptions) -> str:
    listed = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite!_%' ESCAPE '!'"
    tables = sorted(name for (name,) in connection.execute(listed))
    if options.query:
        raise Error("both TABLE and QUERY are given", "keep one")
    if options.table is None and len(tables) != 1:
        raise Error(
            "it is not clear which table of the SQLite file to read",
            f"LOAD it WITH TABLE and one of: {listing(tables)}",
        )
    wanted = options.table or tables[0]
    if wanted.lower() not in map(str.lower, tables):
        raise Error(f"the file has no table {wanted}", did_you_mean(wanted, tables, f"it has {listing(tables)}"))
    return wanted


def _arrow_type(classes: str | None) -> pa.DataType:
    found = set((classes or "null").split(",")) - {"null"}
    if "blob" in found:
        return pa.binary()
    if found and found <= {"integer", "long"}:
        return pa.int64()
    return pa.float64() if found and found <= {"integer", "real"} else pa.string()


def _batches(rows: sqlite3.Cursor, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    while batch := rows.fetchmany(_ROWS_PER_BATCH):
        columns = zip(zip(*batch, strict=True), schema.types, strict=True)
        yield pa.RecordBatch.from_arrays([_array(values, kind) for values, kind in columns], schema=schema)


def _array(values: Sequence[object], kind: pa.DataType) -> pa.Array:
    if kind in (pa.string(), pa.binary()):
        values = [str(value) if isinstance(value, int | float) else value for value in values]
    elif "" in values:
        values = [None if value == "" else value for value in values]
    return pa.array(values, kind)


def _typed(scratch: Scratch, table: str, field: pa.Field, declared_boolean: bool) -> str:
    """SQLite keeps dates as ISO text, and truth values as 0 and 1."""
    name, choices = field.name, []
    if field.type == pa.string():
        choices = [
            (
                f"regexp_full_match({name}, {literal(one.pattern)}) AND {one.convert(name)} IS NOT NULL",
                one.convert(name),
            )
            for one in iso_dates()
        ]
    elif declared_boolean and field.type == pa.int64():
        choices = [(f"{name} IN (0, 1)", f"{name}::BOOLEAN")]
    if choices:
        tests = ", ".join(f"bool_and({test})" for test, _ in choices)
        (verdicts,) = scratch.database.fetch(f"SELECT {tests} FROM {table} WHERE {name}::VARCHAR != ''")
        return next((sql for (_, sql), fits in zip(choices, verdicts, strict=True) if fits), name)
    return name
