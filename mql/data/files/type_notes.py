"""What LOAD says of the types that it chose, and of the columns that it left as text."""

import re
from collections.abc import Sequence

from mql.data.files.fields import Fields
from mql.data.files.reading import Report
from mql.data.files.spellings import MISSING, all_spellings, is_missing, looks_like_value
from mql.data.files.spellings.dates import FIRST_YEAR
from mql.data.files.text_column import TextColumn, matches, plausible, sql_names
from mql.wording import listing, shortened


def explain_doubts(columns: Sequence[TextColumn], report: Report) -> None:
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


def describe(columns: Sequence[TextColumn], report: Report) -> None:
    by_description: dict[str, list[str]] = {}
    for column in columns:
        if column.spelling:
            marks = [value for value in dict.fromkeys(column.sample) if value and is_missing(value)]
            for description in (column.spelling.description, f"{listing(marks)} as NULL" if marks else ""):
                by_description.setdefault(description, []).append(column.name)
    report.choices += [
        f"{description} in {listing(names)}" for description, names in by_description.items() if description
    ]


def explain_years(columns: Sequence[TextColumn], fields: Fields, first_year: int | None, report: Report) -> None:
    short = [(column, column.spelling) for column in columns if column.spelling and column.spelling.short_years]
    ends = [f"year({end}({one.convert(column.sql)}))" for column, one in short for end in ("min", "max")]
    years = iter(fields.scan(ends, sql_names(short)) if short else ())
    for column, _ in short:
        span = f"the two-digit years of {column.name} as {' to '.join(map(str, sorted({next(years), next(years)})))}"
        if first_year:
            report.choices.append(span)
        else:
            report.cautions.append(f"read {span} (they start at {FIRST_YEAR}; YEARS 1969 would start them there)")
    if first_year and not short:
        report.cautions.append(f"YEARS {first_year} was used for no column")


def explain_marks(columns: Sequence[TextColumn], report: Report) -> None:
    """A mark that means NULL among a file's numbers most likely does so in its text too."""
    marks = {value for column in columns if column.spelling for value in column.sample if value and is_missing(value)}
    for mark in sorted(marks):
        if names := [column.name for column in columns if not column.spelling and mark in column.sample]:
            report.cautions.append(f"kept {mark} as text in {listing(names)} (NULLS '{mark}' makes it NULL)")


def explain_text(columns: Sequence[TextColumn], fields: Fields, report: Report) -> None:
    """Name the stray value that keeps a column of numbers or dates as text."""
    suspects = []
    for column in columns:
        values = [value for value in column.sample if not is_missing(value)]
        strays = {value for value in values if not looks_like_value(value)}
        if len(values) > 2 * sum(value in strays for value in values) and len(strays) <= 2:
            common = [value for value in dict.fromkeys(values) if value not in strays]
            if spelling := next(plausible(TextColumn("", "", common), all_spellings()), None):
                fit = f"{matches(column.sql, spelling.pattern)} AND {spelling.convert(column.sql)} IS NOT NULL"
                misfit = f"NOT ({fit}) AND NOT {matches(column.sql, MISSING)}"
                suspects.append((column, f"max({column.sql}) FILTER ({misfit})"))
    for (column, _), stray in zip(
        suspects, fields.scan([sql for _, sql in suspects], sql_names(suspects)) if suspects else [], strict=True
    ):
        if stray is not None:
            report.cautions.append(f'{column.name} is text, since it holds "{shortened(stray, 40)}"')
