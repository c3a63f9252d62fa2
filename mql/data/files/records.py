"""The rows of delimited text as lists of fields, for judging a sample of them."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse, repeat
from typing import Any, NamedTuple

from mql.data.files.spellings import match_missing, match_value
from mql.data.files.text import MAX_LINE
from mql.wording import shortened

SPACES = "runs of spaces"
BLANKS = " \t\u00a0"
# A field between runs of spaces.
WORD = re.compile(r'"(?:[^"]|"")*"|[^ \t\n]+')


class Record(NamedTuple):
    fields: list[str]
    # It spans the lines start..end, counted from 0.
    start: int
    end: int

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.fields))

    def quote(self) -> str:
        return '"' + shortened(" ".join(", ".join(self.filled).split())) + '"'


def records(lines: Iterable[str], delimiter: str, first_line: int = 0) -> Iterator[Record]:
    lines = map(str.removeprefix, lines, repeat("\ufeff"))  # Each of several joined files may begin with one.
    if delimiter == SPACES:
        yield from (Record(_words(line), at, at + 1) for at, line in enumerate(lines, first_line))
        return
    reader, start = _reader(lines, delimiter), first_line
    with suppress(csv.Error):  # An endless quoted field. The full scan reports it.
        for fields in reader:
            text, end = "".join(fields), first_line + reader.line_num
            has_blanks = " " in text or "\t" in text or "\u00a0" in text
            yield Record(list(map(str.strip, fields, repeat(BLANKS))) if has_blanks else fields, start, end)
            start = end


def _words(line: str) -> list[str]:
    return [word[1:-1].replace('""', '"') if re.fullmatch('".*"', word) else word for word in WORD.findall(line)]


def fields_at(lines: Iterable[str], delimiter: str, at: int) -> Counter[str]:
    """How often each value stands in one column. For a whole file, which `records` would take too long over."""
    rows = map(_words, lines) if delimiter == SPACES else _reader(lines, delimiter)
    found: Counter[str] = Counter()
    with suppress(csv.Error):
        for field, times in Counter(row[at] for row in rows if at < len(row)).items():
            found[field.strip(BLANKS)] += times
    return found


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # The module has no limit but the process's.
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


def commonest(numbers: Iterable[int]) -> int:
    return max(Counter(numbers).items(), key=lambda entry: entry[::-1])[0]


def column_of(rows: Sequence[Record], at: int) -> list[str]:
    return list(filterfalse(match_missing, [row.fields[at] for row in rows if at < len(row.fields)]))


def columns_of(rows: Sequence[Record], width: int) -> Sequence[Sequence[str]]:
    """The first columns, each without the rows that are too short for it."""
    fields = [row.fields for row in rows]
    whole = list(zip(*fields, strict=False))[:width]
    return [*whole, *([row[at] for row in fields if at < len(row)] for at in range(len(whole), width))]


def holds_values(rows: Sequence[Record], at: int, fewest: int = 1) -> bool:
    values = column_of(rows, at)
    return len(values) >= fewest and all(map(match_value, values))


def is_rule(row: Record) -> bool:
    """A line drawn with dashes."""
    return all(re.fullmatch(r"[-=_+:]+", field) for field in row.filled) and any(
        re.search("---|===|___", field) for field in row.filled
    )


def above_footnotes(rows: Sequence[Record]) -> Sequence[Record]:
    """Statistical offices draw a rule under the table, and may have more footnotes than rows."""
    return rows[: next((at for at, row in enumerate(rows) if at > 2 and row.fields[0].startswith("_____")), None)]
