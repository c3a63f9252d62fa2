"""The ways in which a column of text may spell numbers, dates or truth values."""

import re
from functools import cache

from mql.data.files.spellings.dates import iso_dates, months, named_dates, named_months, other_dates, times
from mql.data.files.spellings.numbers import CURRENCY, numbers
from mql.data.files.spellings.spelling import Spelling, cast

# In a column otherwise of numbers or dates, these mean NULL.
MISSING = r"(?i:na|n/a|n\.a\.|#n/a|null|nan|none)|#(?:DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)|\\N|[-?:–—…]|\.{1,3}|\*{2,}"


_MISSING = re.compile(MISSING)
_ROUGH_VALUE = re.compile(
    rf"[-+−(]?{CURRENCY}? ?-?\.?\d[\d\s.,'/:+-]*(?:[eE][-+]?\d+|T[\d:.+-]+Z?|[AaPp][Mm])? ?(?:{CURRENCY}|%)?\)?"
)
_NAMED_DATE, _NAMED_MONTH = re.compile(named_dates()), re.compile(named_months())


def is_missing(text: str) -> bool:
    return not text or bool(_MISSING.fullmatch(text))


def looks_like_value(text: str) -> bool:
    """A quick look, for telling names from data: is this a number, a date or a time?"""
    return any(map(str.isdigit, text[:12])) and bool(
        _ROUGH_VALUE.fullmatch(text) or _NAMED_DATE.match(text) or _NAMED_MONTH.fullmatch(text)
    )


def is_named_month(text: str) -> bool:
    return bool(_NAMED_MONTH.fullmatch(text))


def needs_decimal_comma(text: str) -> bool:
    """Is this a number with a decimal comma, and none with a decimal point?"""
    return bool(_number_with(",").fullmatch(text)) and not _number_with(".").fullmatch(text)


@cache
def _number_with(mark: str) -> re.Pattern[str]:
    return re.compile("|".join(one.pattern for one in numbers() if one.choice == mark))


@cache
def all_spellings(first_year: int | None = None) -> list[Spelling]:
    """From the narrowest to the widest."""
    # Exports write ="007" to stop a spreadsheet from taking a code for a number.
    guarded = Spelling(
        "VARCHAR",
        '="[^"]*"',
        lambda text: f"regexp_replace({text}, '^=\"(.*)\"$', '\\1')",
        description='="..." as text',
    )
    dates = [*iso_dates(), *months(), *other_dates(first_year)]
    return [cast("BOOLEAN", "(?i:true|false)"), *numbers(), *dates, *times(), guarded]
