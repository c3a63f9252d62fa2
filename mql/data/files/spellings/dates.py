"""Dates and times as files spell them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mql.data.files.spellings.spelling import Spelling, cast
from mql.data.query import literal

# The earliest that a two-digit year can mean. Later than this, people would be born in 2055.
FIRST_YEAR = 1940

_TIME = r"[0-9]{1,2}:[0-9]{2}(?::[0-9]{2}(?:\.[0-9]{1,6})?)?"
_CLOCK = f"{_TIME}(?:[ \u202f]?[AaPp][Mm])?"
_CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p", "%H:%M:%S.%f", "%I:%M:%S.%f %p")
_MONTH = (
    "(?i:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_ONE_OR_TWO, _TWO, _FOUR = "[0-9]{1,2}", "[0-9]{2}", "[0-9]{4}"
_ISO_DATE = f"{_FOUR}-{_ONE_OR_TWO}-{_ONE_OR_TWO}"
# Years, months and days that make real dates in any combination.
_REAL_DAYS = (
    ("[12][0-9]{3}", "0[1-9]|1[0-2]", "0[1-9]|1[0-9]|2[0-8]"),
    ("[12][0-9]{3}", "0[13-9]|1[0-2]", "29|30"),
    ("[12][0-9]{3}", "0[13578]|1[02]", "31"),
    ("2000|[12][0-9](?:0[48]|[2468][048]|[13579][26])", "02", "29"),
)
_REAL_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9](?::[0-5][0-9](?:\.[0-9]{1,6})?)?"


def _real_date(order: str) -> str:
    return f"(?:{'|'.join(order.format(y=f'(?:{y})', m=f'(?:{m})', d=f'(?:{d})') for y, m, d in _REAL_DAYS)})"


def iso_dates() -> Iterator[Spelling]:
    yield cast("DATE", _ISO_DATE, fallible=True, sure=_real_date("{y}-{m}-{d}"))
    yield cast(
        "TIMESTAMP",
        f"{_ISO_DATE}(?:[ T]{_TIME}0{{0,3}})?",
        fallible=True,
        sure=_real_date("{y}-{m}-{d}") + f"(?:[ T]{_REAL_TIME})?",
    )
    yield cast("TIMESTAMP_NS", f"{_ISO_DATE}(?:[ T]{_TIME}[0-9]{{0,3}})?", fallible=True)
    yield cast("TIMESTAMPTZ", rf"{_ISO_DATE}[ T]{_TIME}0{{0,3}}(?:Z| UTC|[-+]{_TWO}(?::?{_TWO})?)", fallible=True)


def named_dates(year: str = f"{_FOUR}|{_TWO}") -> str:
    day = f"{_ONE_OR_TWO}(?:st|nd|rd|th)?"
    weekday = "(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
    return rf"{weekday}(?:{day}\.?[-/ ]?{_MONTH},?[-/ ]?|{_MONTH}[-/ ]{day},?[-/ ])(?:{year})\b"


def named_months() -> str:
    return f"{_MONTH},?[-/ ]{_FOUR}"


def months() -> Iterator[Spelling]:
    """A month stands for its first day."""

    def is_no_fiscal_year(text: str) -> str:
        year, second = f"TRY_CAST({text}[:4] AS INTEGER)", f"TRY_CAST({text}[6:] AS INTEGER)"
        return f"bool_or(({year} + 1) % 100 != {second})"

    def numbered(text: str) -> str:
        return f"try_strptime({text}, '%Y-%m')::DATE"

    def named(text: str) -> str:
        return f"try_strptime({text}[:3] || {text}[-4:], '%b%Y')::DATE"

    pattern = "(?:1[6-9]|2[01])[0-9]{2}-(?:0[1-9]|1[0-2])"
    yield Spelling("DATE", pattern, numbered, description="months as dates", condition=is_no_fiscal_year)
    yield Spelling("DATE", named_months(), named, description="months as dates")


def ordered_dates(first_year: int | None) -> Iterator[Spelling]:
    """Dates in figures whose order DATES may have to give."""
    return (one for one in other_dates(first_year) if one.option)


def other_dates(first_year: int | None) -> Iterator[Spelling]:
    def three(first: str, second: str, third: str, separator: str) -> str:
        return f"{first}{separator}{second}{separator}{third}"

    def dates(pattern: str, form: str, order: str, description: str) -> Iterator[Spelling]:
        spellings = _dates(pattern, [form], order, description)
        return (_in_century(one, first_year) for one in spellings) if "%y" in form else spellings

    day = _ONE_OR_TWO
    yield from dates(three(_FOUR, day, day, "[-/.]"), "%Y %m %d", "", "")
    for year, code in ((_FOUR, "%Y"), (_TWO, "%y")):
        # Dots mean day first. With a short year they need two digits each, or 1.2.10 would be a date.
        dotted = three(day, day, year, r"\. ?") if code == "%Y" else three(_TWO, _TWO, _TWO, r"\.")
        yield from dates(dotted, f"%d %m {code}", "", "day-first dates")
        either = f"{three(day, day, year, '[-/]')}|{dotted}"
        day_first = dates(either, f"%d %m {code}", "DMY", "day-first dates")
        month_first = dates(three(day, day, year, "[-/]"), f"%m %d {code}", "MDY", "month-first dates")
        for spellings, order in ((day_first, "{d}/{m}/{y}"), (month_first, "{m}/{d}/{y}")):
            for spelling, time in zip(spellings, ("", " (?:[01][0-9]|2[0-3])(?::[0-5][0-9]){1,2}"), strict=True):
                yield replace(spelling, sure=_real_date(order) + time if code == "%Y" else None)
    for year_first in dates(three(_TWO, _TWO, _TWO, "[-/]"), "%y %m %d", "YMD", "year-first dates"):
        yield replace(year_first, only_with="DATES")
    yield from _dates(named_dates(_FOUR), ["%d %b %Y", "%b %d %Y"], "", "", _without_long_names)
    named = [f"{order} {year}" for order in ("%d %b", "%b %d") for year in ("%y", "%Y")]
    yield from (_in_century(one, first_year) for one in _dates(named_dates(), named, "", "", _without_long_names))


def _in_century(spelling: Spelling, first_year: int | None) -> Spelling:
    """strptime puts a two-digit year between 1969 and 2068. This moves it into the hundred from `first_year`."""

    def convert(text: str) -> str:
        centuries = f"floor(({(first_year or FIRST_YEAR) + 99} - year(read)) / 100)::INTEGER"
        shift = f"if(regexp_matches({text}, '^[^:]*[0-9]{{4}}'), 0, {centuries})"
        return f"[(read + to_centuries({shift}))::{spelling.type} FOR read IN [{spelling.convert(text)}]][1]"

    return replace(spelling, convert=convert, short_years=True)


def _without_long_names(text: str) -> str:
    text = f"regexp_replace({text}, '(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ', '')"
    text = rf"regexp_replace({text}, '([0-9])(st|nd|rd|th)', '\1')"
    # A space on each side of the month, and only its first three letters.
    return rf"trim(regexp_replace({text}, '([A-Za-z]{{3}})[A-Za-z]*', ' \1 '))"


def _dates(
    pattern: str, formats: list[str], order: str, description: str, prepare: Callable[[str], str] = str
) -> Iterator[Spelling]:
    def parsed(text: str, formats: list[str]) -> str:
        spaced = rf"regexp_replace({prepare(_plain_clock(text))}, '^(\w+)\W+(\w+)\W+([0-9]+)[,T]? *', '\1 \2 \3 ')"
        general = f"try_strptime({spaced}, [{', '.join(map(literal, formats))}])"
        if prepare is not str:
            return general
        # Most values parse as they stand, which saves rewriting them.
        usual = (literal(spelling.replace(" ", "/" if "/" in pattern else ".", 2)) for spelling in formats[:2])
        return f"coalesce(try_strptime({text}, [{', '.join(usual)}]), {general})"

    timed = [f"{date} {time}" for time in _CLOCK_FORMATS for date in formats] + formats
    option = "DATES" if order else ""
    yield Spelling("DATE", pattern, lambda text: f"{parsed(text, formats)}::DATE", True, option, order, description)
    with_time = f"(?:{pattern})(?:(?:,? +|T){_CLOCK})?"
    yield Spelling("TIMESTAMP", with_time, lambda text: parsed(text, timed), True, option, order, description)


def _plain_clock(text: str) -> str:
    return rf"regexp_replace({text}, '([0-9])\W?([AaPp][Mm])$', '\1 \2')"


def times() -> Iterator[Spelling]:
    formats = ", ".join(map(literal, (*_CLOCK_FORMATS, "%H.%M.%S")))
    pattern = rf"{_CLOCK}|{_TWO}\.{_TWO}\.{_TWO}"
    yield Spelling("TIME", pattern, lambda text: f"try_strptime({_plain_clock(text)}, [{formats}])::TIME", True)
