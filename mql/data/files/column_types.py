"""Type each column of text from all of its values.

A sample rules most spellings out. DuckDB then tries the narrowest that is left on the whole column, and the
others only if that fails, so a clean file takes one pass.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from mql.data.files.fields import Fields
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.spellings import MISSING, Spelling, all_spellings, is_missing, looks_like_value
from mql.data.query import literal
from mql.wording import listing, shortened


class PointDefault(Enum):
    """When 1.234 is a fraction, though its column would also allow thousands."""

    ALWAYS = auto()  # A workbook's numbers are written out that way.
    UNLESS_SHOWN = auto()
    NEVER = auto()  # Semicolons suggest a decimal comma, so the file must show it.


@dataclass(eq=False)
class TextColumn:
    name: str
    sql: str
    sample: Sequence[str]
    # From the file's last lines. These are its values only if every line is a whole row.
    last: Sequence[str] = ()
    is_filled: bool = False
    fits: list[Spelling] = field(default_factory=list)
    spelling: Spelling | None = None

    @property
    def typed_sql(self) -> str:
        if not self.spelling:
            return self.sql
        # Marks for a missing value fail to convert, but for these two.
        if self.spelling.type == "DOUBLE":
            return f"nullif({self.spelling.convert(self.sql)}, 'nan'::DOUBLE)"
        if self.spelling.description and self.spelling.type == "BIGINT":
            return f"if(regexp_matches({self.sql}, '[0-9]'), {self.spelling.convert(self.sql)}, NULL)"
        return self.spelling.convert(self.sql)


# A column, and the spellings to try on it.
Tries = tuple[TextColumn, list[Spelling]]


def choose_types(
    columns: Sequence[TextColumn], fields: Fields, options: ReadOptions, point: PointDefault, report: Report
) -> None:
    """Set each column's `spelling`."""
    chosen = {"DECIMAL": options.decimal, "DATES": options.dates}
    spellings = [one for one in all_spellings() if chosen.get(one.option) in (None, one.choice)]
    if options.dates == "MDY":
        spellings = [one for one in spellings if one.description != "day-first dates"]

    first_tries = [
        (column, [] if column.name.lower() in options.kept_as_text else _with_rivals(_plausible(column, spellings)))
        for column in columns
    ]
    if unproven := _after_shortcut(first_tries, fields):
        blank = [column for column, _ in unproven if not any(column.sample)]
        read = [(column, tries) for column, tries in unproven if tries or column in blank]
        answers = iter(fields.scan([*(f"count({column.sql}) > 0" for column in blank), *_tests(read)], _names(read)))
        for column, _ in unproven:
            column.is_filled = next(answers) if column in blank else True
        _keep_fitting(read, answers)
    second_tries = [
        (column, [one for one in _plausible(column, spellings) if one not in tried])
        for column, tried in first_tries
        if tried and column.is_filled and tried[0] not in column.fits
    ]
    if second_tries := [(column, tries) for column, tries in second_tries if tries]:
        _keep_fitting(second_tries, iter(fields.scan(list(_tests(second_tries)), _names(second_tries))))
    for column in columns:
        column.fits = _with_rivals(iter(sorted(column.fits, key=spellings.index)))

    sure = [column.fits[0] for column in columns if len(column.fits) == 1 and not column.fits[0].only_with]
    shown = {(one.option, one.choice) for one in sure}
    if point == PointDefault.ALWAYS:  # Its numbers say nothing of how text was typed into it.
        shown.discard(("DECIMAL", "."))
    for column in columns:
        spelling = _settle(column, shown, point)
        column.spelling = None if spelling and spelling.only_with and not chosen[spelling.only_with] else spelling
    used = {column.spelling.option or column.spelling.only_with for column in columns if column.spelling}
    report.cautions += [
        f"{option} '{choice}' was used for no column"
        for option, choice in chosen.items()
        if choice and option not in used
    ]
    _explain_doubts(columns, report)
    _describe(columns, report)
    _explain_text([column for column, tried in first_tries if not column.fits], fields, report)


def _after_shortcut(tries: Sequence[Tries], fields: Fields) -> Sequence[Tries]:
    """Settle the columns that the sample leaves in no doubt, if whole lines bear it out. Returns the others."""
    if any("\n" in value for column, _ in tries for value in column.sample):
        return tries
    given, tries = tries, [(column, _without_refuted(column, spellings)) for column, spellings in tries]
    patterns: list[str | None] = []
    for column, spellings in tries:
        has_values = not all(map(is_missing, column.sample))
        sure = spellings[0].sure if has_values and len(spellings) == 1 else None
        patterns.append(sure if any(column.sample) else "")
    casts = [
        spellings[0].type if pattern and spellings[0].is_cast else None
        for (_, spellings), pattern in zip(tries, patterns, strict=True)
    ]
    if not fields.all_match(patterns, casts):
        return given
    for (column, spellings), pattern in zip(tries, patterns, strict=True):
        column.is_filled = pattern != ""
        column.fits = spellings if pattern else []
    return [
        (column, spellings)
        for (column, spellings), pattern in zip(tries, patterns, strict=True)
        if spellings and pattern is None
    ]


def _without_refuted(column: TextColumn, rivals: list[Spelling]) -> list[Spelling]:
    """A file in order of time may show only at its end whether the day comes first."""
    if len(rivals) < 2 or not all(one.sure and one.option == "DATES" for one in rivals):
        return rivals
    values = {value for value in (*column.sample, *column.last) if not is_missing(value)}
    return [one for one in rivals if all(re.fullmatch(one.sure or "", value) for value in values)] or rivals


def _plausible(column: TextColumn, spellings: Sequence[Spelling]) -> Iterator[Spelling]:
    values = [value for value in dict.fromkeys(column.sample) if not is_missing(value)]
    if all(len(value) < 100 and re.search(r'(?i)[0-9]|^="|^(true|false|[-+]?inf(inity)?)$', value) for value in values):
        yield from (one for one in spellings if all(map(re.compile(one.pattern).fullmatch, values)))


def _with_rivals(spellings: Iterator[Spelling]) -> list[Spelling]:
    """The first spelling, and the first for each other value of its option."""
    first = next(spellings, None)
    if first is None:
        return []
    by_choice = {first.choice: first}
    for other in spellings if first.option else ():
        if other.option == first.option:
            by_choice.setdefault(other.choice, other)
    return list(by_choice.values())


def _tests(tries: Sequence[Tries]) -> Iterator[str]:
    for column, spellings in tries:
        text = column.sql
        for spelling in spellings:
            converts = f"if({spelling.convert(text)} IS NULL, 2, 1)" if spelling.fallible else "1"
            verdict = (
                f"CASE WHEN {text} IS NULL THEN 0 WHEN {_matches(text, spelling.pattern)} THEN {converts} "
                f"WHEN {_matches(text, MISSING)} THEN 0 ELSE 2 END"
            )
            yield f"max({verdict}) = 1 AND {spelling.condition(text) if spelling.condition else 'true'}"


def _names(pairs: Sequence[tuple[TextColumn, object]]) -> list[str]:
    return [column.sql for column, _ in pairs]


def _matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def _keep_fitting(tries: Sequence[Tries], answers: Iterator[Any]) -> None:
    for column, spellings in tries:
        column.fits += [spelling for spelling in spellings if next(answers)]


def _settle(column: TextColumn, shown: set[tuple[str, str]], point: PointDefault) -> Spelling | None:
    """Between rivals, follow the file's other columns. Where they are silent too, change nothing."""
    if len(column.fits) <= 1:
        return next(iter(column.fits), None)
    supported = [one for one in column.fits if (one.option, one.choice) in shown]
    first = column.fits[0]
    is_fraction = (first.choice, first.type) == (".", "DOUBLE")
    is_usual = point == PointDefault.UNLESS_SHOWN and len(supported) != 1
    if is_fraction and (point == PointDefault.ALWAYS or (is_usual and not _suggests_thousands(column.sample))):
        return first
    if len(supported) == 1:
        return supported[0]
    return None


def _suggests_thousands(values: Sequence[str]) -> bool:
    """As 950 does beside 1.234, or 5 beside 1.200: what pads a fraction with zeros would pad a whole number too."""
    wholes = [digits for value in values if "." not in value and (digits := re.sub(r"\D", "", value).lstrip("0"))]
    is_padded = any(re.search(r"\.\d\d0", value) for value in values)
    return any(is_padded or len(digits) == 3 for digits in wholes)


def _explain_doubts(columns: Sequence[TextColumn], report: Report) -> None:
    by_choices: dict[str, list[TextColumn]] = {}
    for column in columns:
        if column.fits and not column.spelling:
            options = (f"{one.option or one.only_with} '{one.choice or '.'}'" for one in column.fits)
            by_choices.setdefault(" or ".join(options), []).append(column)
    for choices, doubtful in by_choices.items():
        example = next((value for value in doubtful[0].sample if re.search(r"\d\D\d", value)), "its values")
        names = listing(column.name for column in doubtful)
        report.cautions.append(
            f"kept {names} as text, since the file does not show how to read {example}; LOAD it WITH {choices}"
        )


def _describe(columns: Sequence[TextColumn], report: Report) -> None:
    by_description: dict[str, list[str]] = {}
    for column in columns:
        if column.spelling:
            marks = [value for value in dict.fromkeys(column.sample) if value and is_missing(value)]
            for description in (column.spelling.description, f"{listing(marks)} as NULL" if marks else ""):
                by_description.setdefault(description, []).append(column.name)
    report.choices += [
        f"{description} in {listing(names)}" for description, names in by_description.items() if description
    ]


def _explain_text(columns: Sequence[TextColumn], fields: Fields, report: Report) -> None:
    """Name the stray value that keeps a column of numbers or dates as text."""
    suspects = []
    for column in columns:
        values = [value for value in column.sample if not is_missing(value)]
        strays = {value for value in values if not looks_like_value(value)}
        if len(values) > 2 * sum(value in strays for value in values) and len(strays) <= 2:
            common = [value for value in dict.fromkeys(values) if value not in strays]
            if spelling := next(_plausible(TextColumn("", "", common), all_spellings()), None):
                fit = f"{_matches(column.sql, spelling.pattern)} AND {spelling.convert(column.sql)} IS NOT NULL"
                misfit = f"NOT ({fit}) AND NOT {_matches(column.sql, MISSING)}"
                suspects.append((column, f"max({column.sql}) FILTER ({misfit})"))
    for (column, _), stray in zip(
        suspects, fields.scan([sql for _, sql in suspects], _names(suspects)) if suspects else [], strict=True
    ):
        if stray is not None:
            report.cautions.append(f'{column.name} is text, since it holds "{shortened(stray, 40)}"')
