"""Work out from a file's first lines how it is delimited, and where its header and its data begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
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

# How a line begins that is about the file, and no part of its data.
REMARK = re.compile(
    r"(?i)(sources?|notes?|quelle|completion time)\s*:|[*†©#]+ |```"
    r"|(generated|exported|printed|created)( ?:| (by|from|with|today)\b| (on|at)\b.*\d| \d+[-/.]\d+[-/.]\d)"
    r"|end of (file|report|data|export|list|table)\b"
    r"|\(?\d+ (rows?|records?)(\)|\.?$| (affected|selected|returned|exported|found|in set)\b)"
)
_MEASURE = (
    r"(?:[kcdmnµμu]?(?:m|g|l|L|s|mol)|[kMGhm]?(?:Wh|Pa|Hz|bar)|[kMGm][WVAJB]|°[CFK]?|deg ?[CF]?|h|hrs?|min|sec|mph"
    r"|ppm|ppb|rpm|psi|dB|kcal|lbs?|oz|ft|ha|pcs|units|(?:year|month|day|hour|minute|second)s"
    r"|%|‰|[$€£¥]|EUR|USD|GBP|CHF|JPY)"
    r"(?:\^?-?[23²³]|\^?-1)?"
)
_UNIT = re.compile(rf"(?:in |1/)?{_MEASURE}(?:[/ ·*]{_MEASURE})*|\[\D[^]]*\]|\(\D[^)]*\)")
_YEAR = re.compile("(?:19|20)[0-9]{2}")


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
    first_line: int  # The header's, or the first row's, counted from 0.
    skipped_lines: int  # All before the first row of data.
    sample: list[Record]


def records(lines: Iterable[str], delimiter: str, first_line: int = 0) -> Iterator[Record]:
    lines = (line.removeprefix("\ufeff") for line in lines)  # Each of several joined files may begin with one.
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
    is_headless = options.header is False or (options.header is None and options.columns is not None)
    titles = _count_titles(rows, is_headless) if options.skip is None else 0
    is_guessed = declared_delimiter(head, options)[0] is None
    if is_guessed and not titles and not is_headless and delimiter in ";|" and _is_one_column(rows):
        report.cautions.append(
            f"read as one column, since {rows[0].quote()} has no {delimiter_name(delimiter)} "
            f"(if it is a title, SKIP {rows[0].end} passes over it)"
        )
        return find_layout(head, replace(options, delimiter=","), report, spaces_may_delimit)
    if is_guessed and delimiter == SPACES and _may_be_phrases(head[skip:], rows):
        report.cautions.append("split each line at its spaces (DELIMITER ',' reads the file as one column)")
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
    if options.skip is None and _may_be_title(first, rest):
        role = "the header" if has_header else "data"
        report.cautions.append(f"read {first.quote()} as {role} (if it is a title, SKIP {first.end} passes over it)")
    names = first.fields if has_header else [""] * max(len(first.fields), _usual(len(row.fields) for row in rows))
    if options.columns is not None:
        needed = max(at for row in (first, *rest[:1]) for at, field in enumerate(row.fields, 1) if field)
        if not needed <= len(options.columns) <= max(len(row.fields) for row in rows):
            given = counted(len(options.columns), "column")
            raise Error(f"COLUMNS names {given}, but the file has {needed}", "give one name for each")
        names = list(options.columns)
    report.choices.append(f"header on line {first.start + 1}" if has_header else "no header")
    if not has_header:
        return Layout(delimiter, names, has_header, first.start, first.start, rows)
    rest = [row for row in rest if row.fields != first.fields or len(names) == 1]
    if options.skip is None and rest and _is_units(rest[0], rest[1:]):
        report.cautions.append(f"set aside the row under the header: {rest[0].quote()} (SKIP {first.start} keeps it)")
        first, *rest = rest
    return Layout(delimiter, names, has_header, rows[0].start, first.end, rest)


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
    widths = [len(record.filled) for record in records(lines, " ") if record.filled]
    has_quotes = any('"' in line for line in lines)
    # R's write.table quotes the header, and gives the row names none.
    has_row_names = len(widths) > 1 and lines[0].startswith('"') and set(widths[1:]) == {widths[0] + 1}
    if spaces_may_delimit and (has_row_names or (len(set(widths)) == 1 and widths[0] > 1)):
        return " " if has_quotes else SPACES
    return ","


def _is_one_column(rows: Sequence[Record]) -> bool:
    return len(rows[0].fields) == 1 and not any("," in field for row in rows for field in row.fields)


def _may_be_phrases(lines: Sequence[str], rows: Sequence[Record]) -> bool:
    has_words = not all(looks_like_value(field) or is_missing(field) for field in rows[0].fields)
    return has_words and not any("  " in line.strip() for line in lines)


def _may_be_title(row: Record, below: Sequence[Record]) -> bool:
    if not (row.fields[0] and below) or any(map(looks_like_value, below[0].filled)):
        return False
    return all(2 * len(row.filled) <= len(other.filled) for other in below[:100])


def _count_titles(rows: Sequence[Record], is_headless: bool) -> int:
    """The rows above the table: each much emptier than the header, or than data that has none."""
    for at, row in enumerate(rows[: _MOST_TITLES + 1]):
        below = rows[at + 1 : at + 101]
        usual = _usual(len(other.filled) for other in below or [row])
        filled = len(row.filled)
        remark = filled == 1 and row.fields[0] and usual > 1 and (not below or _is_header(below[0], below[1:]))
        set_apart = below and below[0].start > row.end and filled < len(below[0].filled)
        if remark or set_apart or _is_label(row) or (2 * filled <= usual and usual > 2) or len(row.fields) == 1 < usual:
            continue
        titles = rows[:at]
        if is_headless or not _is_header(row, below):
            return at if _stand_above_data(titles, [row, *below], is_headless) else 0
        return at if _stand_above_header(titles, row, below) else 0
    return 0


def _is_label(row: Record) -> bool:
    """As in `Store:,Leeds`."""
    return len(row.filled) <= 2 and [field.endswith(":") for field in row.filled] in ([True], [True, False])


def _stand_above_header(titles: Sequence[Record], header: Record, below: Sequence[Record]) -> bool:
    if not titles or any(len(title.filled) >= len(header.filled) and not _is_label(title) for title in titles):
        return False
    if any(holds_values(below, at) for at in range(len(header.fields))):
        return True
    # Where all is text, the first row of data looks as much like a header as the real one.
    if header.start > titles[-1].end:
        return True
    values = {field for row in below if row.fields != header.fields for field in row.filled}
    return values.isdisjoint(header.filled) and all(
        is_rule(title)
        or REMARK.match(title.filled[0])
        or (_is_label(title) and len(title.filled) < len(header.filled))
        or (len(title.filled) == 1 and (" " in title.filled[0] or len(title.fields) > 1))
        for title in titles
    )


def _stand_above_data(titles: Sequence[Record], data: Sequence[Record], is_headless: bool) -> bool:
    """With no header to go by, only prose that cannot be a short row is a title."""
    if not titles or not all(len(title.filled) == 1 and " " in title.fields[0] for title in titles):
        return False
    is_foreign = holds_values(data, 0) and not any(looks_like_value(title.fields[0]) for title in titles)
    stands_out = is_foreign or data[0].start > titles[-1].end or all(REMARK.match(title.fields[0]) for title in titles)
    is_unsplit = not is_headless and len(data[0].fields) > 2 and all(len(title.fields) == 1 for title in titles)
    return (stands_out or is_unsplit) and all(len(row.fields) == len(data[0].fields) > 1 for row in data)


def _is_header(row: Record, below: Sequence[Record]) -> bool:
    if not any(map(looks_like_value, row.filled)):
        return True
    # Names may be years or other running numbers, where a name stands beside them.
    numbers = [int(field) for field in row.filled if re.fullmatch("[0-9]{1,4}", field)]
    running = len(numbers) >= (2 if numbers and 1800 < numbers[0] < 2200 else 5) and all(
        b == a + 1 for a, b in pairwise(numbers)
    )
    return (
        _heads_values(row, below)
        or (running and not looks_like_value(row.fields[0]))
        or _names_periods(row, below[:100])
        or numbers_columns(row, below[:100])
    )


def _names_periods(row: Record, below: Sequence[Record]) -> bool:
    """Dates or a series of years, above numbers that are neither."""
    periods = {at: field for at, field in enumerate(row.fields) if looks_like_value(field)}
    if len(set(periods.values())) < max(len(periods), 2):
        return False
    under = [value for at in periods for value in column_of(below, at)]
    if not under or not all(map(looks_like_value, under)):
        return False
    if all(map(_is_date, periods.values())):
        return not any(map(_is_date, under))
    if not all(map(_YEAR.fullmatch, periods.values())):
        return False
    steps = [int(b) - int(a) for a, b in pairwise(periods.values())]
    in_order = all(0 < step <= 25 for step in steps) or all(-25 <= step < 0 for step in steps)
    return in_order and 4 * sum(bool(_YEAR.fullmatch(value)) for value in under) < len(under)


def _is_date(value: str) -> bool:
    return bool(re.search(r"\d[-/]\d|^\d\d?\.\d\d?\.\d{4}|[A-Za-z]{3}", value))


def numbers_columns(row: Record, below: Sequence[Record]) -> bool:
    """The 0, 1, 2 that pandas writes for names: beside the blank of its index, or above nothing but words."""
    if not below or len(row.filled) < 2 or row.filled != [str(number) for number in range(len(row.filled))]:
        return False
    if not row.fields[0]:
        return all(other.fields[0] for other in below)
    return not any(looks_like_value(field) for other in below for field in other.filled)


def is_rule(row: Record) -> bool:
    """A line drawn with dashes."""
    return all(re.fullmatch(r"[-=+:]+", field) for field in row.filled) and any(
        re.search("---|===", field) for field in row.filled
    )


def _is_units(row: Record, below: Sequence[Record]) -> bool:
    """A rule, or words over columns of numbers and nothing over the others, at least half of them known as units."""
    if is_rule(row):
        return True
    words = {at: field for at, field in enumerate(row.fields) if not is_missing(field)}
    over_numbers = (not looks_like_value(word) and holds_values(below, at, fewest=2) for at, word in words.items())
    known = sum(bool(_UNIT.fullmatch(word)) for word in words.values())
    return len(row.fields) > 1 and 2 * known >= len(words) > 0 and all(over_numbers)


def _heads_values(row: Record, below: Sequence[Record]) -> bool:
    """Whether some word in the row stands above a column of nothing but numbers or dates."""
    words = (at for at, name in enumerate(row.fields) if not is_missing(name) and not re.search(r"\d", name))
    return any(holds_values(below[:100], at, fewest=2) for at in words)


def column_of(rows: Sequence[Record], at: int) -> list[str]:
    return [row.fields[at] for row in rows if at < len(row.fields) and not is_missing(row.fields[at])]


def holds_values(rows: Sequence[Record], at: int, fewest: int = 1) -> bool:
    values = column_of(rows, at)
    return len(values) >= fewest and all(map(looks_like_value, values))
