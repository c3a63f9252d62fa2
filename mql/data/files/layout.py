"""Work out from a file's first lines how it is delimited, and where its header and its data begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from mql.data.files.reading import ReadOptions, Report
from mql.data.files.spellings import is_missing, looks_like_value
from mql.errors import Error
from mql.wording import counted, listing, shortened

SPACES = "runs of spaces"
BLANKS = " \t\u00a0"
MAX_COLUMNS = 2_000

# Between equals the earlier wins: a comma is the likeliest of these to be part of a value.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)
_MOST_TITLES = 30


class Record(NamedTuple):
    fields: list[str]
    # It spans the lines start..end, counted from 0.
    start: int
    end: int

    @property
    def filled(self) -> list[str]:
        return [field for field in self.fields if field]

    def quote(self) -> str:
        return '"' + shortened(" ".join(", ".join(self.filled).split())) + '"'


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]  # Empty where a column has none.
    has_header: bool
    skipped_lines: int  # All before the first row of data.
    sample: list[Record]


def records(lines: Iterable[str], delimiter: str, first_line: int = 0) -> Iterator[Record]:
    if delimiter == SPACES:
        yield from (Record(line.split(), at, at + 1) for at, line in enumerate(lines, first_line))
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    start = first_line
    with suppress(csv.Error):  # An endless quoted field. The full scan reports it.
        for fields in reader:
            yield Record([field.strip(BLANKS) for field in fields], start, first_line + reader.line_num)
            start = first_line + reader.line_num


def declared_delimiter(head: Sequence[str], options: ReadOptions) -> tuple[str | None, int]:
    """The delimiter that the options or a `sep=` line give, and the number of lines to skip."""
    skip = options.skip or 0
    sep = _SEP_LINE.fullmatch(head[skip]) if skip < len(head) else None
    return options.delimiter or (sep[1] if sep else None), skip + bool(sep)


def delimiter_name(delimiter: str) -> str:
    return (_DELIMITERS | {" ": "spaces", SPACES: SPACES}).get(delimiter, repr(delimiter))


def find_layout(head: Sequence[str], options: ReadOptions, report: Report, spaces_may_delimit: bool) -> Layout:
    delimiter, skip = declared_delimiter(head, options)
    if delimiter is None:
        delimiter = _likeliest_delimiter(head[skip:], spaces_may_delimit)
    elif delimiter == " " and not any('"' in line for line in head[skip:]):
        delimiter = SPACES
    rows = [record for record in records(head[skip:], delimiter, skip) if record.filled]
    if not rows:
        raise Error(
            "the file is empty" if not options.skip else "nothing is left after SKIP", "check the file and its path"
        )
    if max(len(row.fields) for row in rows) > MAX_COLUMNS:
        raise Error(
            f"the file has more than {MAX_COLUMNS:,} columns",
            "check its line ends, or read it with LOAD BASKETS, LOAD SERIES or read_csv",
        )
    titles = _count_titles(rows) if options.skip is None else 0
    if titles:
        quotes = listing((row.quote() for row in rows[:titles]), most=3)
        report.cautions.append(f"set aside {counted(titles, 'title row')}: {quotes} (SKIP 0 keeps all)")
    first, *rest = rows = rows[titles:]

    has_header = options.header
    if has_header is None:
        has_header = options.columns is None and _is_header(first, rest)
        if options.columns is not None and rest and _heads_values(first, rest):
            report.cautions.append(f"the first row, {first.quote()}, was read as data (HEADER true skips it)")
        elif not has_header and options.columns is None:
            report.cautions.append(
                "the first row is not all text, so it was read as data (HEADER true makes it the names)"
            )
    names = first.fields if has_header else [""] * max(len(first.fields), _usual(len(row.fields) for row in rows))
    if options.columns is not None:
        needed = max(at for row in (first, *rest[:1]) for at, field in enumerate(row.fields, 1) if field)
        if not needed <= len(options.columns) <= max(len(row.fields) for row in rows):
            given = counted(len(options.columns), "column")
            raise Error(f"COLUMNS names {given}, but the file has {needed}", "give one name for each")
        names = list(options.columns)
    report.choices.append(f"header on line {first.start + 1}" if has_header else "no header")
    if not has_header:
        return Layout(delimiter, names, has_header, first.start, rows)
    rest = [row for row in rest if row.fields != first.fields or len(names) == 1]
    if options.skip is None and rest and _is_units(rest[0], rest[1:]):
        report.cautions.append(f"set aside the row under the header: {rest[0].quote()} (SKIP 0 keeps it)")
        first, *rest = rest
    return Layout(delimiter, names, has_header, first.end, rest)


def _usual(numbers: Iterable[int]) -> int:
    return max(Counter(numbers).items(), key=lambda entry: entry[::-1])[0]


def _likeliest_delimiter(lines: Sequence[str], spaces_may_delimit: bool) -> str:
    lines = lines[:200]

    def score(delimiter: str) -> tuple[float, bool]:
        rows = [record for record in records(lines, delimiter) if record.filled]
        widths = [len(row.fields) for row in rows]
        split = [width for width in widths if width > 1]
        # Titles and footnotes aside, a delimiter splits most rows, or at least the first.
        if not split or (widths[0] == 1 and len(split) < 2 and len(rows) > 2):
            return 0, False
        if widths[0] == 1 and 2 * len(split) < len(widths[widths.index(split[0]) :]):
            return 0, False
        stray_quotes = any('"' in field for row in rows for field in row.fields)
        return (len(split) + split.count(_usual(split))) / len(rows), not stray_quotes

    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    if scores[best][0]:
        return best
    widths = {len(record.filled) for record in records(lines, " ") if record.filled}
    if spaces_may_delimit and len(widths) == 1 and widths != {1}:
        return " " if any('"' in line for line in lines) else SPACES
    return ","


def _count_titles(rows: Sequence[Record]) -> int:
    """The rows above the table: each much emptier than the header, or than data that has none."""
    for at, row in enumerate(rows[: _MOST_TITLES + 1]):
        below = rows[at + 1 : at + 101]
        usual = _usual(len(other.filled) for other in below or [row])
        above = max((len(title.filled) for title in rows[:at]), default=0)
        filled = len(row.filled)
        remark = filled == 1 and row.fields[0] and usual > 1 and (not below or _is_header(below[0], below[1:]))
        set_apart = below and below[0].start > row.end and filled < len(below[0].filled)
        if remark or set_apart or (2 * filled <= usual and usual > 2) or len(row.fields) == 1 < usual:
            continue
        if _is_header(row, below) and above < filled:
            return at
        prose = all(len(title.fields) == 1 and " " in title.fields[0] for title in rows[:at])
        return at if prose and all(len(other.fields) == len(row.fields) > 2 for other in below) else 0
    return 0


def _is_header(row: Record, below: Sequence[Record]) -> bool:
    if not any(map(looks_like_value, row.filled)):
        return True
    # Names may be years or other running numbers, where a name stands beside them.
    numbers = [int(field) for field in row.filled if re.fullmatch("[0-9]{1,4}", field)]
    running = len(numbers) >= (2 if numbers and 1800 < numbers[0] < 2200 else 5) and all(
        b == a + 1 for a, b in pairwise(numbers)
    )
    return _heads_values(row, below) or (running and not looks_like_value(row.fields[0]))


def _is_units(row: Record, below: Sequence[Record]) -> bool:
    """A rule of dashes, or units: words over columns of numbers, and nothing over the other columns."""
    if all(re.fullmatch(r":?[-=+]{3,}:?", field) for field in row.filled):
        return len(row.filled) > 1
    words = [at for at, field in enumerate(row.fields) if not is_missing(field)]
    is_unit = (not looks_like_value(row.fields[at]) and holds_values(below, at, fewest=2) for at in words)
    return len(row.fields) > 1 and bool(words) and all(is_unit)


def _heads_values(row: Record, below: Sequence[Record]) -> bool:
    """Whether some word in the row stands above a column of nothing but numbers or dates."""
    words = (at for at, name in enumerate(row.fields) if not is_missing(name) and not re.search(r"\d", name))
    return any(holds_values(below[:100], at, fewest=2) for at in words)


def column_of(rows: Sequence[Record], at: int) -> list[str]:
    return [row.fields[at] for row in rows if at < len(row.fields) and not is_missing(row.fields[at])]


def holds_values(rows: Sequence[Record], at: int, fewest: int = 1) -> bool:
    values = column_of(rows, at)
    return len(values) >= fewest and all(map(looks_like_value, values))
