"""The ways in which a column of text may spell numbers, dates or truth values."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from mql.data.query import literal


@dataclass(frozen=True)
class Spelling:
    """A column is read this way only if every value matches `pattern` and converts."""

    type: str
    pattern: str
    # From the SQL for a text to the SQL for its value, NULL where there is none.
    convert: Callable[[str], str]
    # Whether a value can match the pattern and still not convert, as 31 February does.
    fallible: bool = False
    # The option that chooses between this spelling and its rivals, and its value for this one.
    option: str = ""
    choice: str = ""
    description: str = ""
    # A further condition on the whole column, as an aggregate.
    condition: Callable[[str], str] | None = None
    # A pattern whose every match converts, and has no line break. A comma in it must be written [,].
    sure: str | None = None
    # Codes look like this too, so it is used only if this option is given.
    only_with: str = ""
    # Whether its years have two digits, or may have.
    short_years: bool = False

    @cached_property
    def fullmatch(self) -> Callable[[str], object]:
        return re.compile(self.pattern).fullmatch

    @property
    def goes_by_shape(self) -> bool:
        """Whether its pattern matches a text just if it matches the text's shape."""
        return self.type in ("BOOLEAN", "BIGINT", "HUGEINT", "DOUBLE")

    @cached_property
    def is_cast(self) -> bool:
        return self.convert("text") == f"TRY_CAST(text AS {self.type})"


def cast(kind: str, pattern: str, fallible: bool = False, sure: str | None = None) -> Spelling:
    return Spelling(kind, pattern, lambda text: f"TRY_CAST({text} AS {kind})", fallible, sure=sure)


CURRENCY = "[$€£¥₹₩₽₺₪]"
_WHOLE = r"(?:0|[1-9][0-9]{0,14})"
_GAP = "[ \u00a0\u202f'’]"


def numbers() -> Iterator[Spelling]:
    # A leading zero marks a code, and so does a plus before many digits: a telephone number.
    whole = r"-?(?:0|[1-9][0-9]{0,17})|\+(?:0|[1-9][0-9]{0,5})"
    yield cast("BIGINT", whole, sure=whole)
    yield cast("BIGINT", r"-?(?:0|[1-9][0-9]{0,18})", fallible=True)
    yield cast("HUGEINT", r"-?(?:0|[1-9][0-9]{0,37})")
    # Ids in a list and telephone numbers are spaced alike. Only a value such as 1 200 shows that these are amounts.
    spaced = f"{_WHOLE}|[1-9][0-9]{{2}}(?: [0-9]{{3}}){{1,5}}|[1-9][0-9]?(?: [0-9]{{3}}){{3,5}}"
    yield replace(_dressed("BIGINT", spaced, "", ""), pattern=spaced, only_with="DECIMAL")
    yield _dressed("BIGINT", f"{_WHOLE}|[1-9][0-9]{{0,2}}(?:{_GAP}[0-9]{{3}}){{1,5}}", "", "")
    # 1E5 alone is as likely a code, and 1E+5 or 1.0E5 is not.
    fraction = r"(?:(?:0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
    plain = rf"[-+]?(?:{fraction}|{_WHOLE}[eE][-+][0-9]{{1,3}}|(?i:inf|infinity))|-?{_WHOLE}|\+[0-9]{{1,6}}"
    yield Spelling(
        "DOUBLE", plain, lambda text: f"TRY_CAST({text} AS DOUBLE)", option="DECIMAL", choice=".", sure=plain
    )
    yield Spelling(
        "DOUBLE",
        rf"{plain}|-?[1-9][eE][0-9]{{1,2}}",
        lambda text: f"TRY_CAST({text} AS DOUBLE)",
        option="DECIMAL",
        choice=".",
        condition=lambda text: f"bool_or(regexp_matches({text}, '[0-9][.]'))",
    )
    for mark, separator in ((".", ","), (",", r"\.")):
        groups = f"[1-9][0-9]{{0,2}}(?:(?:{separator}|{_GAP})[0-9]{{3}}){{1,4}}"
        if mark == ".":
            groups += "|[1-9][0-9]?(?:,[0-9]{2}){1,5},[0-9]{3}"  # As in India.
        whole = f"(?:{_WHOLE}|{groups})"
        yield _dressed("BIGINT", whole, mark, "thousands separators")
        if mark == ",":  # The commonest of what the next one allows, which converts faster.
            bare = f"-?{_WHOLE}(?:[,][0-9]+)?"
            yield Spelling("DOUBLE", bare, _from_decimal_comma, False, "DECIMAL", ",", "decimal commas", sure=bare)
        number = rf"{whole}(?:[{mark}][0-9]+)?(?:[eE][-+][0-9]{{1,3}})?|[{mark}][0-9]+"
        yield _dressed("DOUBLE", number, mark, "decimal commas" if mark == "," else "")


def one_way_pattern(values: Sequence[str], mark: str, pads_wholes: bool) -> str | None:
    """A pattern that these fractions match, and in which no number has two spellings, as 250.1 and 250.10 are.

    Programs write the fewest digits, or the fewest but one place at least, or a fixed number of places. Where the
    values fit both of the first two, `pads_wholes` says whether the file writes 7.0 elsewhere.
    """
    point, power = f"[{mark}]", "(?:e[-+][0-9]{1,3})?" if mark == "." else ""
    places = len(values[0].partition(mark)[2]) if values else 0
    fractions = [f"(?:{point}[0-9]*[1-9])?{power}", f"(?:{point}(?:0|[0-9]*[1-9]){power})"]
    fractions = fractions[::-1] if pads_wholes else fractions
    fractions += [f"{point}[0-9]{{{places}}}"] if 0 < places < 30 else []
    patterns = (f"-?{_WHOLE}{fraction}" for fraction in fractions)
    return next((pattern for pattern in patterns if all(map(re.compile(pattern).fullmatch, values))), None)


def _from_decimal_comma(text: str) -> str:
    return f"TRY_CAST(replace({text}, ',', '.') AS DOUBLE)"


def _dressed(kind: str, digits: str, mark: str, description: str) -> Spelling:
    """Numbers as spreadsheets show them: grouped, with a currency sign, and negative by brackets or a final minus."""
    sign, digits = f"(?:{CURRENCY}[ \u00a0]*)", f"(?:{digits})"
    amount = f"(?:{sign}?{digits}|{digits}[ \u00a0]?{CURRENCY})"
    pattern = rf"[-−]?{amount}|{sign}[-−]{digits}|\({amount}\)|{sign}\({digits}\)|{amount}-"

    def convert(text: str) -> str:
        # Marks for a missing value have no digit but in #DIV/0!, which must not become 0.
        text = f"nullif({text}, '#DIV/0!')"
        bare = f"regexp_replace(translate({text}, '−(', '--'), '[^-+0-9eE{mark}]', '', 'g')"
        signed = rf"regexp_replace({bare}, '^(.+)-$', '-\1')"
        return f"TRY_CAST(replace({signed}, ',', '.') AS {kind})"

    def one_currency(text: str) -> str:
        found = f"nullif(regexp_extract({text}, {literal(CURRENCY)}), '')"
        return f"min({found}) IS NOT DISTINCT FROM max({found})"

    description = description or "formatted numbers"
    return Spelling(kind, pattern, convert, False, "DECIMAL" if mark else "", mark, description, one_currency)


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


# In a column otherwise of numbers or dates, these mean NULL.
MISSING = r"(?i:na|n/a|n\.a\.|#n/a|null|nan|none)|#(?:DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!)|\\N|[-?:–—…]|\.{1,3}|\*{2,}"


_ROUGH_VALUE = (
    rf"[-+−(]?{CURRENCY}? ?-?\.?\d[\d\s.,'/:+-]*(?:[eE][-+]?\d+|T[\d:.+-]+Z?|[AaPp][Mm])? ?(?:{CURRENCY}|%)?\)?"
)
# The first branch only spares plain numbers the others.
_VALUE = rf"-?[0-9][0-9.]*\Z|(?=\D{{0,11}}\d)(?:{_ROUGH_VALUE}\Z|{named_dates()}|{named_months()}\Z)"
_NAMED_MONTH = re.compile(named_months())

# These three can be mapped over many texts without a call of a Python function for each.
match_missing = re.compile(f"{MISSING}|").fullmatch
match_value = re.compile(_VALUE).match
match_value_or_missing = re.compile(rf"{_VALUE}|(?:{MISSING}|)\Z").match

_ONES = bytes.maketrans(b"23456789", b"11111111")


def shapes_of(texts: Sequence[str]) -> list[str]:
    """The distinct texts once each digit but 0 is a 1. Many numbers have few shapes, and a shape is spelt as they are.

    The marks for a missing value are their own shapes.
    """
    joined = "\0".join(texts).encode().translate(_ONES).decode()  # A file's NULs were dropped as it was decoded.
    return list(dict.fromkeys(joined.split("\0"))) if texts else []


def is_missing(text: str) -> bool:
    return bool(match_missing(text))


def looks_like_value(text: str) -> bool:
    """A quick look, for telling names from data: is this a number, a date or a time?"""
    return bool(match_value(text))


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
