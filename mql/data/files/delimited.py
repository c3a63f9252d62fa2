"""Delimited text as a query: find the table in the file, copy its rows, and type its columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import filterfalse, islice
from pathlib import Path

import pyarrow.compute as pc

from mql.data.files import formulas
from mql.data.files.blocks import lend
from mql.data.files.clean_copy import SAMPLE_LINES, after_lines, write_copy
from mql.data.files.column_types import PointDefault, TextColumn, choose_types
from mql.data.files.fields import Fields, UnevenError
from mql.data.files.footers import doubtful_footers, find_footers, last_rows
from mql.data.files.layout import TableLayout, delimiter_name, find_layout
from mql.data.files.reading import ReadOptions, Report, unique_names
from mql.data.files.records import SPACES, Record, columns_of, fields_at
from mql.data.files.text import MAX_LINE, TextFile
from mql.data.query import quoted
from mql.data.scratch import Scratch
from mql.wording import counted, listing


def read_delimited(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    try:
        attempt = Report()
        sql = _read(scratch, text, options, attempt, spaces_may_delimit=True)
    except UnevenError:
        attempt = Report()
        sql = _read(scratch, text, options, attempt, spaces_may_delimit=False)
    report.add(attempt)
    return sql


def _read(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report, spaces_may_delimit: bool) -> str:
    head = list(_head(text, options.skip or 0))
    layout = find_layout(head, options, report, spaces_may_delimit)
    if not text.is_sheet:
        report.choices.insert(0, f"separated by {delimiter_name(layout.delimiter)}")
    copy, sample, last = _copy_data(scratch, text, layout, head, options, report)
    fields = Fields(scratch, text, layout, copy, options)
    names = list(map(formulas.unescaped, layout.names)) if options.escape_formulas else layout.names
    firsts, lasts = _values(sample, len(names), options), _values(last, len(names), options)
    columns = [TextColumn(name, f"c{at}", firsts[at], lasts[at]) for at, name in enumerate(unique_names(names, report))]
    choose_types(columns, fields, options, _point_default(text, layout), report)

    while len(columns) > 1 and not columns[-1].is_filled and not layout.names[len(columns) - 1]:
        columns.pop()
    if fields.repeated_headers:
        report.cautions.append(
            f"set aside the header where it comes again, in {counted(fields.repeated_headers, 'row')}"
        )
    if len(layout.names) == 1 and options.skip is None and (blanks := fields.count_blank_rows()):
        report.cautions.append(
            f"left out {counted(blanks, 'blank row')}, perhaps missing values (SKIP {layout.first_line} keeps them)"
        )
    return _select(scratch, columns, fields, options, options.escape_formulas and text.has_apostrophes)


def _select(
    scratch: Scratch, columns: Sequence[TextColumn], fields: Fields, options: ReadOptions, may_be_escaped: bool
) -> str:
    rows = fields.rows

    def value(column: TextColumn) -> str:
        if column.sql in (fields.parsed if rows is None else fields.converted):
            return column.sql
        if column.spelling or not may_be_escaped:
            return column.typed_sql(options.nulls)
        if rows is not None and not pc.any(pc.starts_with(rows[column.sql], "'")).as_py():
            return column.sql
        return formulas.unescaped_sql(column.sql)

    values = list(map(value, columns))
    if rows is not None and values == rows.column_names:
        return f"FROM {lend(scratch, rows.rename_columns([column.name for column in columns]))}"
    selected = ", ".join(f"{sql} AS {quoted(column.name)}" for sql, column in zip(values, columns, strict=True))
    return f"SELECT {selected} FROM {f'({fields.sql})' if rows is None else lend(scratch, rows)}"


def _values(rows: Sequence[Record], width: int, options: ReadOptions) -> Sequence[Sequence[str]]:
    columns = columns_of(rows, width)
    return [list(filterfalse(options.nulls.__contains__, one)) for one in columns] if options.nulls else columns


def _point_default(text: TextFile, layout: TableLayout) -> PointDefault:
    if text.is_sheet:
        return PointDefault.ALWAYS
    if layout.delimiter == ",":
        return PointDefault.UNLESS_SHOWN_TWICE
    return PointDefault.NEVER if layout.delimiter == ";" else PointDefault.UNLESS_SHOWN


def _head(text: TextFile, skip: int) -> Iterator[str]:
    size = 0
    for at, line in enumerate(islice(text.lines(), skip + SAMPLE_LINES)):
        yield line if at >= skip else ""
        size += len(line) * (at >= skip)
        if size > MAX_LINE and at > skip + 50:
            return


def _copy_data(
    scratch: Scratch, text: TextFile, layout: TableLayout, head: Sequence[str], options: ReadOptions, report: Report
) -> tuple[Path, list[Record], list[Record]]:
    """The copy, the sample and the last rows, all without the footers."""
    chunks, delimiter = after_lines(text, layout.skipped_lines), re.escape(layout.delimiter)
    padded = (line for line in head if ' "' in line)
    if layout.delimiter not in (SPACES, " ") and any(re.search(f'(^|{delimiter} ) +"', line) for line in padded):
        # DuckDB allows one space before a quote, and would keep the quotes after more.
        padding = re.compile(f'(^|{delimiter}) *("(?:[^"]|"")*")'.encode(), re.M)
        chunks = (padding.sub(rb"\1\2", chunk) for chunk in chunks)
    whole_file = next(islice(text.lines(), len(head), None), None) is None
    last: list[Record] = []
    footers: list[Record] = []

    @cache
    def whole_column(at: int) -> Counter[str]:
        return fields_at(islice(text.lines(), layout.skipped_lines, None), layout.delimiter, at)

    def without_footers(tail: Sequence[str]) -> int:
        last.extend(last_rows(tail, layout.delimiter))
        if options.skip is None:
            footers.extend(find_footers(last, layout, whole_file, whole_column))
        return footers[0].start if footers else len(tail)

    copy = write_copy(scratch, chunks, without_footers, keeps_blanks=len(layout.names) == 1)
    sample = layout.sample[: len(layout.sample) - len(footers) * whole_file]
    if footers:
        quotes = listing(row.quote() for row in footers)
        report.cautions.append(f"set aside below the data: {quotes} (SKIP {layout.first_line} keeps all)")
    del last[len(last) - len(footers) :]
    if doubtful := doubtful_footers(last, sample):
        quotes = listing(row.quote() for row in doubtful)
        report.cautions.append(f"kept as data what may be a total or a footnote: {quotes}")
    return copy, sample, last
