"""Tell the rows above the data from it: titles, a header of one row or of several, and units."""

import re
from collections.abc import Sequence
from itertools import compress, count, pairwise
from operator import eq

from mql.data.files.records import Record, column_of, columns_of, commonest, holds_values, is_rule
from mql.data.files.spellings import is_missing, is_named_month, looks_like_value, match_value, match_value_or_missing
from mql.errors import Error

_MEASURE = (
    r"(?:[kcdmnµμu]?(?:m|g|l|L|s|mol)|[kMGhm]?(?:Wh|Pa|Hz|bar)|[kMGm][WVAJB]|°[CFK]?|deg ?[CF]?|h|hrs?|min|sec|mph"
    r"|ppm|ppb|rpm|psi|dB|kcal|lbs?|oz|ft|ha|pcs|units|(?:year|month|day|hour|minute|second)s"
    r"|%|‰|[$€£¥]|EUR|USD|GBP|CHF|JPY)"
    r"(?:\^?-?[23²³]|\^?-1)?"
)
_UNIT = re.compile(rf"(?:in |1/)?{_MEASURE}(?:[/ ·*]{_MEASURE})*|\[\D[^]]*\]|\(\D[^)]*\)")
_YEAR = re.compile("(?:19|20)[0-9]{2}")


def is_header(row: Record, below: Sequence[Record]) -> bool:
    if not any(_is_value(field, column_of(below[:5], at)) for at, field in enumerate(row.fields)):
        return heads_values(row, below) or not _recurs(row, below)
    # Names may be years or other running numbers, where a name stands beside them.
    numbers = [int(field) for field in row.filled if re.fullmatch("[0-9]{1,4}", field)]
    running = len(numbers) >= (2 if numbers and 1800 < numbers[0] < 2200 else 5) and all(
        b == a + 1 for a, b in pairwise(numbers)
    )
    return (
        heads_values(row, below)
        or (running and not looks_like_value(row.fields[0]))
        or _names_periods(row, below[:100])
        or numbers_columns(row, below[:100])
    )


def _is_value(field: str, below: Sequence[str]) -> bool:
    """`Jan 2025` names a column more often than it begins one."""
    return any(map(is_named_month, below)) if is_named_month(field) else looks_like_value(field)


def _recurs(row: Record, below: Sequence[Record]) -> bool:
    """Whether most of the row's values come again in their own columns, in two or more rows that are not just it.

    In one column there are no other such rows, so there it must come again twice among words.
    """
    if len(row.fields) == 1:
        others = [value for value in column_of(below, 0) if value != row.fields[0]]
        return column_of(below, 0).count(row.fields[0]) > 1 and not any(map(looks_like_value, others))
    names, filled = [name or None for name in row.fields], row.filled
    shared = [
        places
        for other in below
        if (places := set(compress(count(), map(eq, names, other.fields)))) and other.filled != filled
    ]
    return len(shared) > 1 and 2 * len(set().union(*shared)) > len(filled)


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


def is_period(value: str) -> bool:
    return bool(_YEAR.fullmatch(value)) or (looks_like_value(value) and _is_date(value))


def _is_date(value: str) -> bool:
    return bool(re.search(r"\d[-/]\d|^\d\d?\.\d\d?\.\d{4}|[A-Za-z]{3}", value))


def numbers_columns(row: Record, below: Sequence[Record]) -> bool:
    """The 0, 1, 2 that pandas writes for names: beside the blank of its index, or above nothing but words."""
    if not below or len(row.filled) < 2 or row.filled != [str(number) for number in range(len(row.filled))]:
        return False
    if not row.fields[0]:
        return all(other.fields[0] for other in below)
    return not any(looks_like_value(field) for other in below for field in other.filled)


def is_units(row: Record, below: Sequence[Record]) -> bool:
    """A rule, or words over columns of numbers and nothing over the others, at least half of them known as units."""
    if is_rule(row):
        return True
    words = {at: field for at, field in enumerate(row.fields) if not is_missing(field)}
    if len(row.fields) < 2 or not words or any(map(match_value, words.values())):
        return False
    below = [other for other in below if len(other.fields) >= len(row.fields)]  # Not the footnotes.
    known = sum(bool(_UNIT.fullmatch(word)) for word in words.values())
    return 2 * known >= len(words) and all(holds_values(below, at, fewest=2) for at in words)


def heads_values(row: Record, below: Sequence[Record]) -> bool:
    """Whether some word in the row stands above a column of nothing but numbers or dates."""
    words = (at for at, name in enumerate(row.fields) if not is_missing(name) and not re.search(r"\d", name))
    return any(holds_values(below[:100], at, fewest=2) for at in words)


_MOST_TITLES = 30
# How a line begins that is about the file, and no part of its data.
REMARK = re.compile(
    r"(?i)(sources?|notes?|quelle|completion time)\s*:|[*†©#]+ |```"
    r"|(generated|exported|printed|created)( ?:| (by|from|with|today)\b| (on|at)\b.*\d| \d+[-/.]\d+[-/.]\d)"
    r"|end of (file|report|data|export|list|table)\b"
    r"|\(?\d+ (rows?|records?)(\)|\.?$| (affected|selected|returned|exported|found|in set)\b)"
)


def may_be_title(row: Record, below: Sequence[Record]) -> bool:
    if not (row.fields[0] and below) or any(map(looks_like_value, below[0].filled)):
        return False
    return all(2 * len(row.filled) <= len(other.filled) for other in below[:100])


def count_titles(rows: Sequence[Record], is_headless: bool) -> int:
    """The rows above the table: each much emptier than the header, or than data that has none."""
    for at, row in enumerate(rows[: _MOST_TITLES + 1]):
        below = rows[at + 1 : at + 101]
        usual = commonest(len(other.filled) for other in below or [row])
        filled = len(row.filled)
        remark = filled == 1 and row.fields[0] and usual > 1 and (not below or is_header(below[0], below[1:]))
        set_apart = below and below[0].start > row.end and filled < len(below[0].filled)
        if remark or set_apart or is_label(row) or (2 * filled <= usual and usual > 2) or len(row.fields) == 1 < usual:
            continue
        titles = rows[:at]
        if is_headless or not is_header(row, below):
            data = [row, *below]
            while titles and _is_short_row(titles[-1], data):
                titles, data = titles[:-1], [titles[-1], *data]
            return len(titles) if _stand_above_data(titles, data[0], [row, *below]) else 0
        return at if _stand_above_header(titles, row, below) else 0
    return 0


def is_label(row: Record) -> bool:
    """As in `Store:,Leeds`."""
    return len(row.filled) <= 2 and [field.endswith(":") for field in row.filled] in ([True], [True, False])


def _stand_above_header(titles: Sequence[Record], header: Record, below: Sequence[Record]) -> bool:
    if not titles or any(len(title.filled) >= len(header.filled) and not is_label(title) for title in titles):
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
        or (is_label(title) and len(title.filled) < len(header.filled))
        or (len(title.filled) == 1 and (" " in title.filled[0] or len(title.fields) > 1))
        for title in titles
    )


def begins_the_data(row: Record, below: Sequence[Record]) -> bool:
    """Whether a row of one field, which might pass for a header, is the first of rows that have none."""
    return (
        len(below) > 1 and len(below[0].filled) > 1 and not is_header(below[0], below[1:]) and _is_short_row(row, below)
    )


def _is_short_row(row: Record, data: Sequence[Record]) -> bool:
    """One field, directly above the data, that fits its column."""
    if len(row.filled) != 1 or row.end < data[0].start:
        return False
    return looks_like_value(row.filled[0]) or not holds_values(data, row.fields.index(row.filled[0]))


def _stand_above_data(titles: Sequence[Record], first: Record, rows: Sequence[Record]) -> bool:
    """With no header to go by, only prose that cannot be a short row is a title."""
    if not titles or not all(len(title.filled) == 1 and " " in title.fields[0] for title in titles):
        return False
    is_foreign = holds_values(rows, 0) and not any(looks_like_value(title.fields[0]) for title in titles)
    stands_out = is_foreign or first.start > titles[-1].end
    return stands_out and all(len(row.fields) == len(rows[0].fields) > 1 for row in rows)


_MOST_ROWS_ABOVE = 40
_ROWS_TO_JUDGE = 20


class _Table:
    """What the rows of data show: which columns hold numbers, and which are the stub that names the rows."""

    def __init__(self, rows: Sequence[Record]) -> None:
        full = [row for row in rows if any(map(match_value, row.fields[1:])) and (row.fields[0] or len(row.filled) > 1)]
        data = full[len(full) // 2 :][:_ROWS_TO_JUDGE]
        self.width = commonest(len(row.fields) for row in data) if data else 0
        self.numbers = [at for at, fields in enumerate(columns_of(data, self.width)) if _holds_numbers(fields)]
        self.is_stub_filled = 2 * sum(bool(row.fields[0]) for row in data) > len(data)
        self._has_years = 2 * sum(all(map(is_period, self.over_numbers(row))) for row in data) > len(data)

    def over_numbers(self, row: Record) -> list[str]:
        """Without the first column, which is the stub even where it holds years."""
        return [row.fields[at] if at < len(row.fields) else "" for at in self.numbers if at]

    def has_words(self, row: Record) -> bool:
        """Whether the row has words above most of the numbers."""
        fields = self.over_numbers(row)
        return 2 * sum(not is_missing(field) and not looks_like_value(field) for field in fields) > len(fields)

    def has_periods(self, row: Record) -> bool:
        """Whether it has years or dates above all of them, and the data has not."""
        fields = self.over_numbers(row)
        return self.is_stub_filled and not self._has_years and len(fields) > 1 and all(map(is_period, fields))

    def are_stacked(self, upper: Record, lower: Record) -> bool:
        """Whether the upper row's names need the lower's, or the lower's the upper's."""
        above, below = self.over_numbers(upper), self.over_numbers(lower)
        names = [name for name in above if name]
        if not names or upper.end < lower.start or is_label(upper) or len(upper.fields) > self.width + 1:
            return False
        if any(looks_like_value(name) and not is_period(name) for name in names):
            return False
        if len(set(names)) < len(names):
            return True
        stubs = [(upper.fields[at], lower.fields[at]) for at in self._stubs(upper, lower)]
        if any(first and second and first != second for first, second in stubs):
            return False
        if len(names) == len(above):
            return self.is_stub_filled and bool(stubs) and stubs[0][1] in ("", stubs[0][0])
        return len(set(below)) < len(below) or (len(names) > 1 and not (upper.fields[0] and lower.fields[0]))

    def _stubs(self, *rows: Record) -> list[int]:
        width = min(len(row.fields) for row in rows)
        return [at for at in range(width) if not at or at not in self.numbers]


def _holds_numbers(fields: Sequence[str]) -> bool:
    """Or only the marks for missing ones."""
    return any(fields) and all(map(match_value_or_missing, fields))


def find_stacked_header(rows: Sequence[Record]) -> range:
    """The places of the header's rows, if it has several."""
    if len(rows) < 3:
        return range(0)
    table = _Table(rows)
    if not table.over_numbers(rows[0]):
        return range(0)
    last = -1
    for at, row in enumerate(rows[:_MOST_ROWS_ABOVE]):
        if table.has_words(row) or table.has_periods(row):
            last = at
        elif last >= 0 and any(looks_like_value(field) and not is_period(field) for field in table.over_numbers(row)):
            break
    last -= last > 0 and is_units(rows[last], rows[last + 1 : last + 1 + _ROWS_TO_JUDGE])
    first = last
    while (
        first > 0 and rows[first - 1].fields != rows[first].fields and table.are_stacked(rows[first - 1], rows[first])
    ):
        first -= 1
    # Years in the data's first rows hide where it begins, so all above the header must be emptier than it.
    is_clear = all(2 * len(row.filled) <= table.width or is_label(row) or len(row.filled) <= 2 for row in rows[:first])
    return range(first, last + 1) if first < last < len(rows) - 1 and is_clear else range(0)


def joined_names(rows: Sequence[Record]) -> list[str]:
    """A name with blanks after it spans their columns, as far as the name above it does."""
    width = max(len(row.fields) for row in rows)
    grid = [row.fields + [""] * (width - len(row.fields)) for row in rows]
    starts = {0, 1}
    for level, names in enumerate(grid[:-1]):
        for at in range(width):
            if not names[at] and at not in starts and any(lower[at] for lower in grid[level + 1 :]):
                names[at] = names[at - 1]
        starts |= {at for at in range(1, width) if names[at] != names[at - 1]}
    return [" ".join(dict.fromkeys(filter(None, names))) for names in zip(*grid, strict=True)]


def check_one_table(top: Record, header: Record, rows: Sequence[Record]) -> None:
    """Refuse names among the rows, which would turn every number into text or pass for numbers themselves."""
    table = _Table(rows)
    if len(table.over_numbers(header)) < 2:
        return
    keep_all = f"SKIP {top.start} keeps every row as it is"

    def has_names(row: Record) -> bool:
        fields = table.over_numbers(row)
        is_all_words = not any(looks_like_value(field) or is_missing(field) for field in fields)
        return (is_all_words and len(set(fields)) > 1) or (
            table.has_periods(row) and not (header.fields[0] or row.fields[0])
        )

    extra = next((at for at, row in enumerate(rows) if not has_names(row)), 0)
    if extra and len(rows) > extra + 2 and len(table.numbers) > 2 and not any(map(has_names, rows[extra:])):
        raise Error(
            f"lines {top.start + 1} to {rows[extra - 1].end} look like a header whose names cannot be joined",
            f"give SKIP {rows[extra - 1].end} and COLUMNS with a name for each column; {keep_all}",
        )
    for at, (above, row) in enumerate(pairwise(rows), 2):
        is_set_apart = above.end < row.start or len(above.filled) == 1
        if (
            is_set_apart
            and has_names(row)
            and any(map(looks_like_value, table.over_numbers(rows[min(at, len(rows) - 1)])))
        ):
            raise Error(
                f"the file holds several tables: one from line {top.start + 1}, and another from line {row.start + 1}",
                f"save each in a file of its own; SKIP {row.start} reads from the second on, and {keep_all}",
            )
