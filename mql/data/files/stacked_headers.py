"""Headers of several rows, as statistical offices and pivot tables write them, and layouts that are beyond those."""

from collections.abc import Sequence
from itertools import pairwise

from mql.data.files.headers import is_period, is_units
from mql.data.files.records import Record, commonest, holds_values
from mql.data.files.spellings import is_missing, looks_like_value
from mql.data.files.titles import is_label
from mql.errors import Error

_MOST_LINES_ABOVE = 40
_ROWS_TO_JUDGE = 20


class _Table:
    """What the rows of data show: which columns hold numbers, and which are the stub that names the rows."""

    def __init__(self, rows: Sequence[Record]) -> None:
        full = [row for row in rows if len(row.filled) > 1 and any(map(looks_like_value, row.fields[1:]))]
        data = full[len(full) // 2 :][:_ROWS_TO_JUDGE]
        self.width = commonest(len(row.fields) for row in data) if data else 0
        self.numbers = [at for at in range(self.width) if _holds_numbers(data, at)]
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
        """Whether it has years or dates above all of them, and nothing above the stub."""
        fields = self.over_numbers(row)
        is_apart = self.is_stub_filled and not row.fields[0] and not self._has_years
        return is_apart and len(fields) > 1 and all(map(is_period, fields))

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


def _holds_numbers(rows: Sequence[Record], at: int) -> bool:
    """Or only the marks for missing ones."""
    return holds_values(rows, at, fewest=0) and any(at < len(row.fields) and row.fields[at] for row in rows)


def find_stacked_header(rows: Sequence[Record]) -> range:
    """The places of the header's rows, if it has several."""
    if len(rows) < 3:
        return range(0)
    table = _Table(rows)
    if not table.over_numbers(rows[0]):
        return range(0)
    last = -1
    for at, row in enumerate(rows[:_MOST_LINES_ABOVE]):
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
        return (is_all_words and len(set(fields)) > 1) or (table.has_periods(row) and not header.fields[0])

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
