"""Tell a row of names, and a row of units under it, from data."""

import re
from collections.abc import Sequence
from itertools import pairwise

from mql.data.files.records import Record, column_of, holds_values, is_rule
from mql.data.files.spellings import is_missing, is_named_month, looks_like_value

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
        return not _recurs(row, below) or heads_values(row, below)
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
    shared = [
        {at for at, (name, field) in enumerate(zip(row.fields, other.fields, strict=False)) if name and name == field}
        for other in below
        if other.filled != row.filled
    ]
    return sum(map(bool, shared)) > 1 and 2 * len(set().union(*shared)) > len(row.filled)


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
    below = [other for other in below if len(other.fields) >= len(row.fields)]  # Not the footnotes.
    words = {at: field for at, field in enumerate(row.fields) if not is_missing(field)}
    over_numbers = (not looks_like_value(word) and holds_values(below, at, fewest=2) for at, word in words.items())
    known = sum(bool(_UNIT.fullmatch(word)) for word in words.values())
    return len(row.fields) > 1 and 2 * known >= len(words) > 0 and all(over_numbers)


def heads_values(row: Record, below: Sequence[Record]) -> bool:
    """Whether some word in the row stands above a column of nothing but numbers or dates."""
    words = (at for at, name in enumerate(row.fields) if not is_missing(name) and not re.search(r"\d", name))
    return any(holds_values(below[:100], at, fewest=2) for at in words)
