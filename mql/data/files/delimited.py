"""Delimited text as a query.

The data rows are copied to a plain UTF-8 file, which DuckDB then reads as text with a fixed dialect. Its own
sniffer is never asked, as it drops and changes rows without a word.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mql.data.files.column_types import PointDefault, TextColumn, choose_types
from mql.data.files.faults import first_fault
from mql.data.files.footers import find_footers
from mql.data.files.gate import without_pattern
from mql.data.files.layout import BLANKS, SPACES, Layout, Record, delimiter_name, find_layout
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.text import MAX_LINE, TextFile
from mql.data.query import literal, quoted
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import counted, listing

SAMPLE_LINES = 1000

# When it pads short rows, DuckDB silently drops all that follows an unclosed quote. So the copy ends with a
# row that has this in one column more than the data, and a scan that misses the mark is known to be short.
_END_MARK = "mql-end-of-data"
_BLANK_ROWS = f"\n{BLANKS},;|"

Trim = Callable[[Sequence[str]], int]


class _UnevenError(Exception):
    """Runs of spaces do not split every row alike."""


def read_delimited(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    try:
        attempt = Report()
        sql = _read(scratch, text, options, attempt, spaces_may_delimit=True)
    except _UnevenError:
        attempt = Report()
        sql = _read(scratch, text, options, attempt, spaces_may_delimit=False)
    report.choices += attempt.choices
    report.cautions += attempt.cautions
    return sql


def _read_lines(path: Path) -> str:
    """SQL for a table of a UTF-8 file's lines, in column `line`."""
    return _read_csv(path, ["line"], "delim = '', quote = '', escape = ''")


def copy_lines(scratch: Scratch, text: TextFile, skip: int, trim: Trim = len) -> str:
    """SQL for a table of the file's lines after the first few, in column `line`."""
    copy = scratch.file()
    _write(_without_lines(text.chunks(), skip), copy, trim, "")
    return _read_lines(copy)


def _write(chunks: Iterator[str], path: Path, trim: Trim, ending: str) -> None:
    """Write text, but of its last lines only as many as `trim` says. It is told them without any blank rows after."""
    with path.open("w", encoding="utf-8", newline="\n") as out:
        before = last = ""
        for chunk in chunks:
            if chunk.strip(_BLANK_ROWS):
                out.write(before)
                before, last = last, ""
            last += chunk
        rest = before + last
        end = rest.find("\n", len(rest.rstrip(_BLANK_ROWS)))
        lines = rest[: max(end, 0)].rsplit("\n", SAMPLE_LINES)
        tail = [line + "\n" for line in lines]
        if len(tail) > SAMPLE_LINES:
            out.write(tail.pop(0))
        out.writelines([*tail[: trim(tail)], ending])


def trimmed(text: str) -> str:
    """SQL for the text without the blanks around it, and NULL if nothing is left."""
    padded = (
        f"{text} < '!' OR {text} >= '\u00a0' OR suffix({text}, ' ') OR suffix({text}, '\t') OR suffix({text}, '\u00a0')"
    )
    return f"CASE WHEN {padded} THEN nullif(trim({text}, '{BLANKS}'), '') ELSE {text} END"


def _without_lines(chunks: Iterator[str], skip: int) -> Iterator[str]:
    for chunk in chunks:
        if skip:
            *skipped, chunk = chunk.split("\n", skip)
            skip -= len(skipped)
        yield chunk


def _read(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report, spaces_may_delimit: bool) -> str:
    head = list(_head(text, options.skip or 0))
    layout = find_layout(head, options, report, spaces_may_delimit)
    if not text.is_sheet:
        report.choices.insert(0, f"separated by {delimiter_name(layout.delimiter)}")
    copy = scratch.file()
    sample = layout.sample[: len(layout.sample) - _copy_data(text, layout, head, copy, report)]
    rows = _Rows(scratch, text, layout, copy, options)
    columns = [
        TextColumn(
            name,
            f"c{at}",
            [row.fields[at] for row in sample if at < len(row.fields) and row.fields[at] not in options.nulls],
        )
        for at, name in enumerate(_unique_names(layout.names, report))
    ]
    choose_types(columns, rows.scan, options, _point_default(text, layout), report)
    while len(columns) > 1 and not columns[-1].filled and not layout.names[len(columns) - 1]:
        columns.pop()
    if rows.repeated_headers:
        report.cautions.append(f"set aside {counted(rows.repeated_headers, 'row')} that repeat the header")
    selected = ", ".join(f"{column.typed_sql} AS {quoted(column.name)}" for column in columns)
    return (
        f"SELECT {selected} FROM ({rows.sql}) WHERE coalesce({', '.join(column.sql for column in columns)}) IS NOT NULL"
    )


def _point_default(text: TextFile, layout: Layout) -> PointDefault:
    if text.is_sheet:
        return PointDefault.ALWAYS
    return PointDefault.NEVER if layout.delimiter == ";" else PointDefault.UNLESS_SHOWN


def _head(text: TextFile, skip: int) -> Iterator[str]:
    size = 0
    for at, line in enumerate(islice(text.lines(), skip + SAMPLE_LINES)):
        yield line if at >= skip else ""
        size += len(line) * (at >= skip)
        if size > MAX_LINE and at > skip + 50:
            return


def _copy_data(text: TextFile, layout: Layout, head: Sequence[str], copy: Path, report: Report) -> int:
    """Write the data rows and the end mark. Returns how many rows of the sample are footers."""
    chunks = _without_lines(text.chunks(), layout.skipped_lines)
    delimiter = re.escape(layout.delimiter)
    if layout.delimiter not in (SPACES, " ") and any(re.search(f'(^|{delimiter} ) +"', line) for line in head):
        # DuckDB allows one space before a quote, and would keep the quotes after more.
        padding = re.compile(f'(^|{delimiter}) *("(?:[^"]|"")*")', re.M)
        chunks = (padding.sub(r"\1\2", chunk) for chunk in chunks)
    whole_file = next(islice(text.lines(), len(head), None), None) is None
    footers: list[Record] = []

    def without_footers(tail: Sequence[str]) -> int:
        footers.extend(find_footers(tail, layout, whole_file))
        return footers[0].start if footers else len(tail)

    end_mark = "" if layout.delimiter == SPACES else layout.delimiter * len(layout.names) + _END_MARK + "\n"
    _write(chunks, copy, without_footers, end_mark)
    if footers:
        report.cautions.append(f"set aside below the data: {listing(row.quote() for row in footers)}")
    return len(footers) if whole_file else 0


def _unique_names(names: Sequence[str], report: Report) -> list[str]:
    taken, unique = {name.lower() for name in names}, []
    seen: set[str] = set()
    for at, written in enumerate(names):
        name = stem = " ".join(written.split()) or f"column{at}"
        number = 0
        while name.lower() in seen or (name != written and name.lower() in taken):
            number += 1
            name = f"{stem}_{number}"
        if written and number:
            report.cautions.append(f"a second column {stem} is named {name}")
        seen.add(name.lower())
        unique.append(name)
    return unique


def _read_csv(path: Path, names: Sequence[str], dialect: str) -> str:
    columns = ", ".join(f"{name}: 'VARCHAR'" for name in names)
    return (
        f"read_csv({literal(without_pattern(str(path)))}, columns = {{{columns}}}, {dialect}, auto_detect = false, "
        f"header = false, comment = '', new_line = '\\n', compression = 'none', hive_partitioning = false, "
        f"max_line_size = {4 * MAX_LINE})"
    )


class _Rows:
    """The copy as a table of trimmed text, in columns c0, c1 and so on."""

    def __init__(self, scratch: Scratch, text: TextFile, layout: Layout, copy: Path, options: ReadOptions) -> None:
        self._database, self._text, self._layout, self._copy, self._options = (
            scratch.database,
            text,
            layout,
            copy,
            options,
        )
        self._names = [f"c{at}" for at in range(len(layout.names))]
        self._parallel = True
        self.repeated_headers = 0

    @property
    def sql(self) -> str:
        return f"FROM ({self._fields()}) WHERE NOT repeated"

    def scan(self, aggregates: Sequence[str]) -> Sequence[Any]:
        checks = ["count(spare)", "max(spare)", "count(*) FILTER (repeated)"]
        try:
            ((spares, spare, self.repeated_headers, *values),) = self._database.probe(
                f"SELECT {', '.join(chain(checks, aggregates))} FROM ({self._fields()})"
            )
        except Error as error:
            if self._parallel and "parallel" in error.message:  # Values hold line breaks.
                self._parallel = False
                return self.scan(aggregates)
            raise first_fault(self._text, self._layout) or error from None
        if self._layout.delimiter == SPACES:
            if spares and not self._options.delimiter:
                raise _UnevenError
            if not spares or not (fault := first_fault(self._text, self._layout)):
                return values
            raise fault
        if (spares, spare) != (1, _END_MARK):
            raise first_fault(self._text, self._layout) or Error("the file's quotes do not pair up", "check them")
        return values

    def _fields(self) -> str:
        layout, names = self._layout, self._names
        if layout.delimiter == SPACES:
            split = "list_filter(string_split(replace(line, '\t', ' '), ' '), lambda field: field != '')"
            columns = ", ".join(f"fields[{at}] AS {name}" for at, name in enumerate(names, 1))
            uneven = f"if(len(fields) IN (0, {len(names)}), NULL, 'uneven')"
            source = (
                f"SELECT {columns}, {uneven} AS spare FROM (SELECT {split} AS fields FROM {_read_lines(self._copy)})"
            )
        else:
            dialect = (
                f"delim = {literal(layout.delimiter)}, quote = '\"', escape = '\"', "
                f"null_padding = true, parallel = {self._parallel}"
            )
            columns = ", ".join(f"{trimmed(name)} AS {name}" for name in (*names, "spare"))
            source = f"SELECT {columns} FROM {_read_csv(self._copy, [*names, 'spare'], dialect)}"

        # Files that were joined end to end have the header again.
        named = [(name, header) for name, header in zip(names, layout.names, strict=True) if header]
        repeats = layout.has_header and len(named) > 1 and self._options.columns is None
        repeated = (
            " AND ".join(f"{name} IS NOT DISTINCT FROM {literal(header)}" for name, header in named[:20])
            if repeats
            else "false"
        )
        marks = ", ".join(map(literal, self._options.nulls))
        blanked = (
            f"if(repeated{f' OR {name} IN ({marks})' if marks else ''}, NULL, {name}) AS {name}" for name in names
        )
        return f"SELECT {', '.join(blanked)}, spare, repeated FROM (SELECT *, {repeated} AS repeated FROM ({source}))"
