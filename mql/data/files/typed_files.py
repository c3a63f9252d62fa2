"""Parquet and JSON, typed from all their values and all their files.

Left alone, DuckDB takes the types from the first file or the first rows and casts the rest to them, guesses the
order within a date, and lets a folder's name replace a column.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

from mql.data.database import Database
from mql.data.files.gate import without_pattern
from mql.data.files.json_lines import uniform_columns
from mql.data.files.many_files import aligned, tell_mixed, united
from mql.data.files.reading import MAX_COLUMNS, ReadOptions, Report
from mql.data.files.spellings import iso_dates, ordered_dates
from mql.data.query import PRIVATE, literal, matches, quoted
from mql.data.scratch import Scratch
from mql.data.types import Column, SqlType
from mql.errors import Error
from mql.wording import listing

_FILE = f"{PRIVATE}file"
_FOLDER = re.compile(r"(?:^|(?<=[/\\]))([^/\\=?\n]+)=([^/\\=?\n]*)(?=[/\\])")
_NO_VALUE = ("", "NULL", "__HIVE_DEFAULT_PARTITION__")
_SCHEMAS = """
    SELECT file_name, list((name, duckdb_type, num_children) ORDER BY column_id)[2:]::VARCHAR
    FROM parquet_schema({}) GROUP BY file_name ORDER BY file_name ASC"""
_ALL_VALUES = "sample_size = -1, maximum_sample_files = -1"
_NO_MAPS = "map_inference_threshold = -1, field_appearance_threshold = 0"
_NOT_FINITE = "-?Infinity|NaN"


class _Folders:
    """Folders named as `year=2020` (Hive partitioning) add a column to the files that have none of that name."""

    def __init__(self, database: Database, path: str) -> None:
        self._database = database
        self.pattern = literal(without_pattern(path))
        self.is_one_file = not re.search(r"[\[*?]", path)
        files = [(path,)] if self.is_one_file else database.probe(f"FROM glob({self.pattern})")
        self._values: dict[str, set[str]] = {}
        for (file,) in files:
            for name, value in _FOLDER.findall(file):
                self._values.setdefault(name, set()).update({unquote(value)} - {*_NO_VALUE})

    def read(self, reader: str, arguments: str) -> str:
        plain = f"FROM {reader}({arguments}, hive_partitioning = false)"
        own = {column.name.lower() for column in self._database.describe(plain)} if self._values else set()
        added = [
            f"{self._value(name)} AS {quoted(unquote(name))}"
            for name in sorted(self._values)
            if unquote(name).lower() not in own
        ]
        with_names = f"{reader}({arguments}, hive_partitioning = false, filename = '{_FILE}')"
        return f"SELECT * EXCLUDE ({_FILE}), {', '.join(added)} FROM {with_names}" if added else plain

    def _value(self, name: str) -> str:
        forms = {"BIGINT": "-?(0|[1-9][0-9]{0,17})"} | {one.type: one.sure for one in iso_dates() if one.sure}
        forms["BIGINT"] += "|0[0-9]" if name.lower() in ("month", "day", "hour", "minute") else ""
        values = self._values[name]
        kind = next((kind for kind, form in forms.items() if all(map(re.compile(form).fullmatch, values))), "VARCHAR")
        folder = literal(rf"(?:^|[/\\])\Q{name}\E=([^/\\]*)[/\\]")
        text = f"url_decode(regexp_extract({_FILE}, {folder}, 1))"
        return f"CAST(if({text} IN ({', '.join(map(literal, _NO_VALUE))}), NULL, {text}) AS {kind})"


def read_parquet(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    options.allow("Parquet")
    database = scratch.database
    folders = _Folders(database, path)
    schemas = [] if folders.is_one_file else database.probe(_SCHEMAS.format(folders.pattern))
    alike = [[literal(without_pattern(file)) for file, _ in run] for _, run in groupby(schemas, lambda row: row[1])]
    by_name = f"{folders.pattern}, union_by_name = {options.lasting}"
    if len(alike) <= 1:
        return folders.read("read_parquet", by_name)
    queries, mixed = aligned(database, [folders.read("read_parquet", f"[{', '.join(files)}]") for files in alike])
    if mixed:
        tell_mixed(mixed, report)
    if not options.lasting:
        return united(queries)
    if database.describe(query := folders.read("read_parquet", by_name)) != database.describe(united(queries)):
        raise Error("a view cannot read files that disagree so on their types", "bring them in with LOAD TABLE")
    return query


def read_json(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    options.allow("JSON", "dates")
    database = scratch.database
    folders = _Folders(database, path)

    def sniffed(arguments: str) -> list[Column]:
        return database.describe(f"FROM read_json({arguments}, hive_partitioning = false)")

    def typed(types: Sequence[str]) -> str:
        listed = ", ".join(f"{literal(name)}: {literal(kind)}" for (name, _), kind in zip(columns, types, strict=True))
        return f"{folders.pattern}, columns = {{{listed}}}"

    arguments = f"{folders.pattern}, {_ALL_VALUES}"
    columns = uniform_columns(database, path) or sniffed(arguments)
    if [(name, kind.id) for name, kind in columns] == [("json", "map")]:  # Rows with many names, or few in common.
        keys = (
            f"SELECT DISTINCT unnest(json_keys(json)) FROM read_json_objects({folders.pattern}) LIMIT {MAX_COLUMNS + 1}"
        )
        if len(database.probe(keys)) <= MAX_COLUMNS:
            columns = sniffed(arguments := f"{arguments}, {_NO_MAPS}")

    leaves = [
        (column.name, leaf, _readings(leaf, options))
        for column in columns
        for leaf in _leaves(quoted(column.name), column.type)
    ]
    tests = [f"bool_and({leaf.before}{one.test}{leaf.after})" for _, leaf, readings in leaves for one in readings]
    as_text = [kind.with_leaves(lambda leaf: "VARCHAR" if _is_guess(leaf) else leaf.sql) for _, kind in columns]
    verdicts = iter(_verdicts(database, tests, f"read_json({typed(as_text)}, hive_partitioning = false)"))

    chosen, converted, doubtful = [], [], []
    for name, leaf, readings in leaves:
        fitting = [one for one in readings if next(verdicts)]
        if leaf.kind.is_time and (not fitting or (len(fitting) > 1 and fitting[0].value)):
            fitting = [_Reading("VARCHAR", "")]
            doubtful.append(name)
        chosen.append(fitting[0].type if fitting else leaf.kind.sql)
        converted += [f"{fitting[0].value} AS {quoted(name)}"] if fitting and fitting[0].value else []
    if doubtful:
        report.cautions.append(
            f"kept {listing(dict.fromkeys(doubtful))} as text, since the file does not show how to read such dates; "
            "LOAD it WITH DATES 'DMY' or DATES 'MDY'"
        )
    in_order = iter(chosen)
    types = [kind.with_leaves(lambda _: next(in_order)) for _, kind in columns]
    # With its columns given, the reader does not go through the files again each time that the query is bound.
    # But a view leaves them open for later files, unless DuckDB's own types would change a value.
    is_open = options.lasting and all(
        kind == leaf.kind.sql or leaf.kind.id == "hugeint" for kind, (_, leaf, _) in zip(chosen, leaves, strict=True)
    )
    query = folders.read("read_json", arguments if is_open else typed(types))
    return f"SELECT * REPLACE ({', '.join(converted)}) FROM ({query})" if converted else query


def _verdicts(database: Database, tests: Sequence[str], rows: str) -> list[bool]:
    """Whether each aggregate is true. The first rows refute most of them, which spares those a pass over all."""
    if not tests:
        return []
    (at_first,) = database.probe(f"SELECT {', '.join(tests)} FROM (FROM {rows} LIMIT 1000)")
    left = [test for test, verdict in zip(tests, at_first, strict=True) if verdict is not False]
    verdicts = dict(zip(left, database.probe(f"SELECT {', '.join(left)} FROM {rows}")[0], strict=True)) if left else {}
    return [bool(verdicts.get(test)) for test in tests]


class _Leaf(NamedTuple):
    """A plain value within a column. A test of `value` between `before` and `after` covers all that a row has."""

    kind: SqlType
    value: str
    before: str = ""
    after: str = ""
    is_column: bool = True


class _Reading(NamedTuple):
    """The type to read, if the test holds of every value; and SQL for the value, where that type is only its text."""

    type: str
    test: str
    value: str = ""


def _leaves(value: str, kind: SqlType, depth: int = 0) -> Iterator[_Leaf]:
    if not kind.children:
        yield _Leaf(kind, value, is_column=not depth)
    for name, child in kind.children:
        if kind.id == "struct":
            yield from _leaves(f"({value}).{quoted(name)}", child, depth + 1)
            continue
        each, values = f"{PRIVATE}{depth}", value if kind.is_list else f"map_{name}s({value})"
        for leaf in _leaves(each, child, depth + 1):
            yield leaf._replace(before=f"list_bool_and([{leaf.before}", after=f"{leaf.after} FOR {each} IN {values}])")


def _is_guess(kind: SqlType) -> bool:
    return kind.is_time or kind.is_float


def _readings(leaf: _Leaf, options: ReadOptions) -> list[_Reading]:
    """What to try, in order, where DuckDB's type may change a value or is too wide."""
    value, kind = leaf.value, leaf.kind
    if kind.sql == "JSON":  # Values of several types, among which text would keep its quotes.
        return [
            _Reading("DOUBLE", matches(f"{value}::VARCHAR", f'-?[0-9].*|"?(?:{_NOT_FINITE})"?')),
            _Reading("VARCHAR", f"json_type({value}) NOT IN ('OBJECT', 'ARRAY')"),
        ]
    if kind.id == "hugeint":  # DuckDB takes it for any numbers of both signs.
        return [_Reading("BIGINT", f"{value} BETWEEN {-(2**63)} AND {2**63 - 1}")]
    if kind.is_float:  # Whole numbers beyond 64 bits.
        return [
            _Reading("HUGEINT", f"{matches(value, '-?[0-9]{1,38}')}"),
            _Reading("VARCHAR", matches(value, "-?[0-9]+")),
        ]
    if kind.id == "varchar":  # DuckDB gives up on timestamps of which only some have a fraction of a second.
        return [
            _Reading(one.type, f"if({matches(value, one.pattern)}, {one.convert(value)} NOTNULL, {value} ISNULL)")
            for one in iso_dates()
            if one.type in ("TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMPTZ")
        ]
    if not kind.is_time:
        return []
    iso = "[0-9]{4,}-[0-9]{1,2}-[0-9]{1,2}.*|-?infinity" if kind.is_dated else "[0-9]{1,2}:[0-9]{2}.*"
    readings = [_Reading("DOUBLE", matches(value, _NOT_FINITE)), _Reading(kind.sql, matches(value, iso))]
    for one in ordered_dates(options.years) if leaf.is_column else ():
        if one.type == kind.sql and options.dates in (None, one.choice) and (options.dates or not one.short_years):
            test = f"{value} IS NULL OR ({matches(value, one.pattern)} AND {one.convert(value)} IS NOT NULL)"
            readings.append(_Reading("VARCHAR", test, one.convert(value)))
    return readings
