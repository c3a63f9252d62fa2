"""The one reader behind LOAD, a path in a table's place, and --table.

Each function takes an admitted path, and gives SQL for its rows that holds as long as the scratch space does.
"""

import os
import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from mql.data.files.basket_lines import read_baskets
from mql.data.files.delimited import read_delimited
from mql.data.files.gate import existing_file, is_duckdb_format, matching_files, without_pattern
from mql.data.files.json_values import with_infinities
from mql.data.files.many_files import read_many
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.sequence_lines import read_sequences
from mql.data.files.series_lines import read_series
from mql.data.files.text import TextFile
from mql.data.query import literal
from mql.data.scratch import Scratch
from mql.errors import Error

_TABLE_OPTIONS = ("header", "skip", "nulls", "decimal", "dates", "columns")
_SIGNATURES = {b"SQLite format 3\0": "sqlite", b"PK\3\4": "workbook", b"\xd0\xcf\x11\xe0": "workbook"}


def table_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    if scheme := re.match(r"(jdbc:)?postgres(ql)?(\+\w+)?://", path):  # JDBC and SQLAlchemy name a driver too.
        from mql.data.files.postgres import read_postgres

        options.allow("PostgreSQL", "table", "query")
        return read_postgres(scratch, f"postgresql://{path[scheme.end() :]}", options, report)
    if is_duckdb_format(path):
        options.allow("Parquet or JSON")
        query = f"FROM {literal(without_pattern(path))}"
        return query if path.lower().endswith(".parquet") else with_infinities(scratch.database, query)
    if len(files := matching_files(path)) > 1:
        return read_many(table_query, scratch, files, options, report)
    if _kind(files[0]) == "sqlite":
        from mql.data.files.sqlite import read_sqlite

        options.allow("SQLite", "table", "query")
        return read_sqlite(scratch, existing_file(files[0]), options, report)
    return _read_text(read_delimited, scratch, files[0], options, report)


def baskets_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    return _read_text(read_baskets, scratch, path, options, report)


def series_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    return _read_text(read_series, scratch, path, options, report)


def sequences_query(scratch: Scratch, path: str, options: ReadOptions, report: Report) -> str:
    return _read_text(read_sequences, scratch, path, options, report)


def _kind(path: str) -> str:
    """By a file's first bytes, since names mislead. A pipe cannot be read twice, and is taken for text."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return "text"
    with open(path, "rb") as file:
        start = file.read(16)
    return next((kind for signature, kind in _SIGNATURES.items() if start.startswith(signature)), "text")


def _read_text(
    read: Callable[[Scratch, TextFile, ReadOptions, Report], str],
    scratch: Scratch,
    path: str,
    options: ReadOptions,
    report: Report,
) -> str:
    file = existing_file(path)
    if _kind(path) == "workbook":
        from mql.data.files.workbook import sheet_as_text

        options.allow("a workbook", *_TABLE_OPTIONS, "sheet")
        return read(scratch, sheet_as_text(scratch, file, options, report), replace(options, delimiter=","), report)
    options.allow("a text file", *_TABLE_OPTIONS, "delimiter", "encoding")
    text = TextFile(file if file.is_file() else scratch.copy_of(file), options.encoding)
    if file.suffix.lower() in (".xls", ".xlsx") and next(text.chunks(), "").lstrip().startswith(("<", "MIME-Version")):
        raise Error(f"{path} is HTML or XML under a workbook's name", "open it in a spreadsheet, and save it as xlsx")
    try:
        query = read(scratch, text, options, report)
    except Error as error:
        if "Invalid unicode" in error.message:
            deque(text.chunks(), maxlen=0)  # Fails too, and names the line.
        raise
    report.choices.insert(0, f"encoding {text.encoding}")
    if text.had_nuls:
        report.cautions.append("dropped the NUL characters that the file held")
    return query
