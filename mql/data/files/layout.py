"""Work out from a file's first lines how it is delimited, and where its header and its data begin."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mql.data.files.headers import (
    begins_the_data,
    check_one_table,
    count_titles,
    find_stacked_header,
    heads_values,
    is_header,
    is_units,
    joined_names,
    may_be_title,
)
from mql.data.files.reading import MAX_COLUMNS, ReadOptions, Report
from mql.data.files.records import SPACES, WORD, Record, above_footnotes, commonest, records
from mql.data.files.spellings import is_missing, looks_like_value
from mql.errors import Error
from mql.wording import counted, listing


@dataclass(frozen=True)
class TableLayout:
    delimiter: str
    names: list[str]  # Empty where a column has none.
    header: list[str]  # The header's last row, which may come again among the data. Empty if there is none.
    first_line: int  # The header's, or the first row's, counted from 0.
    skipped_lines: int  # All before the first row of data.
    sample: list[Record]


def find_layout(head: Sequence[str], options: ReadOptions, report: Report, spaces_may_delimit: bool) -> TableLayout:
    delimiter, skip = declared_delimiter(head, options)
    if delimiter is None:
        delimiter = likeliest_delimiter(head[skip:], spaces_may_delimit)
    elif delimiter == " " and not any('"' in line for line in head[skip:]):
        delimiter = SPACES
    rows = [record for record in records(head[skip:], delimiter, skip) if any(record.fields)]
    if not rows:
        raise Error(
            "the file is empty" if not options.skip else "nothing is left after SKIP", "check the file and its path"
        )
    if max(len(row.fields) for row in rows) > MAX_COLUMNS:
        raise Error(
            f"the file has more than {MAX_COLUMNS:,} columns",
            "check its line ends, or read it with LOAD BASKETS, LOAD SERIES or read_csv",
        )
    table = above_footnotes(rows)
    is_headless = options.header is False or (options.header is None and options.columns is not None)
    stacked = range(0) if is_headless or options.columns is not None else find_stacked_header(table)
    if options.skip is not None and stacked.start:
        stacked = range(0)
    titles = 0 if options.skip is not None else stacked.start if stacked else count_titles(table, is_headless)
    is_guessed = declared_delimiter(head, options)[0] is None
    if is_guessed and not titles and not is_headless and delimiter in ";|" and is_one_column(rows):
        report.cautions.append(
            f"read as one column, since {rows[0].quote()} has no {delimiter_name(delimiter)} "
            f"(if it is a title, SKIP {rows[0].end} passes over it)"
        )
        return find_layout(head, replace(options, delimiter=","), report, spaces_may_delimit)
    if is_guessed and delimiter == SPACES and may_be_phrases(head[skip:], rows):
        report.cautions.append("split each line at its spaces (DELIMITER ',' reads the file as one column)")
    if titles:
        quotes = listing((row.quote() for row in rows[:titles]), most=3)
        report.cautions.append(f"set aside {counted(titles, 'title row')}: {quotes} (SKIP 0 keeps all)")
    rows = rows[titles:]
    first, *rest = rows[max(len(stacked) - 1, 0) :]

    has_header = True if stacked else options.header
    if has_header is None:
        has_header = options.columns is None and is_header(first, rest) and not begins_the_data(first, rest)
        if options.columns is not None and rest and heads_values(first, rest):
            report.cautions.append(f"the first row, {first.quote()}, was read as data (HEADER true skips it)")
        elif not has_header and options.columns is None:
            reason = "is not all text" if any(map(looks_like_value, first.filled)) else "is like the others"
            report.cautions.append(f"the first row {reason}, so it was read as data (HEADER true makes it the names)")
    if options.skip is None and not stacked and may_be_title(first, rest):
        role = "the header" if has_header else "data"
        report.cautions.append(f"read {first.quote()} as {role} (if it is a title, SKIP {first.end} passes over it)")
    names = first.fields if has_header else [""] * max(len(first.fields), commonest(len(row.fields) for row in rows))
    if options.columns is not None:
        needed = max(at for row in (first, *rest[:1]) for at, field in enumerate(row.fields, 1) if field)
        if not needed <= len(options.columns) <= max(len(row.fields) for row in rows):
            given = counted(len(options.columns), "column")
            raise Error(f"COLUMNS names {given}, but the file has {needed}", "give one name for each")
        names = list(options.columns)
    if stacked:
        names = joined_names(rows[: len(stacked)])
        report.cautions.append(
            f"joined the names on lines {rows[0].start + 1} to {first.end} (HEADER false reads them as data)"
        )
    else:
        report.choices.append(f"header on line {first.start + 1}" if has_header else "no header")
    if not has_header:
        return TableLayout(delimiter, names, [], first.start, first.start, rows)
    header, end = (first.fields + [""] * len(names))[: len(names)], first.end
    rest = [row for row in rest if row.fields != first.fields or len(names) == 1]
    if options.skip is None and rest and is_units(rest[0], above_footnotes(rest)[1:]):
        report.cautions.append(f"set aside the row under the header: {rest[0].quote()} (SKIP {rows[0].start} keeps it)")
        end, rest = rest[0].end, rest[1:]
    if options.skip is None and options.header is None:
        check_one_table(rows[0], first, rest)
    return TableLayout(delimiter, names, header, rows[0].start, end, rest)


# Between equals the earlier wins: a comma is the likeliest of these to be part of a value.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)


def declared_delimiter(head: Sequence[str], options: ReadOptions) -> tuple[str | None, int]:
    """The delimiter that the options or a `sep=` line give, and the number of lines to skip."""
    skip = options.skip or 0
    sep = _SEP_LINE.fullmatch(head[skip]) if skip < len(head) else None
    return options.delimiter or (sep[1] if sep else None), skip + bool(sep)


def delimiter_name(delimiter: str) -> str:
    return (_DELIMITERS | {" ": "spaces", SPACES: SPACES}).get(delimiter, repr(delimiter))


def likeliest_delimiter(lines: Sequence[str], spaces_may_delimit: bool) -> str:
    lines = lines[:200]
    text = "".join(lines)

    def score(delimiter: str) -> tuple[float, bool]:
        if delimiter not in text:
            return 0, False
        rows = above_footnotes([record for record in records(lines, delimiter) if any(record.fields)])
        widths = [len(row.fields) for row in rows]
        split = [width for width in widths if width > 1]
        # Titles and footnotes aside, a delimiter splits most rows, or at least the first.
        if not split or (widths[0] == 1 and len(split) < 2 and len(rows) > 2):
            return 0, False
        if widths[0] == 1 and 2 * len(split) < len(widths[widths.index(split[0]) :]):
            return 0, False
        stray_quotes = any('"' in "".join(row.fields) for row in rows)
        return (len(split) + split.count(commonest(split))) / len(rows), not stray_quotes

    if spaces_may_delimit and '"' in text and _is_aligned(lines):
        return SPACES
    scores = {delimiter: score(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=lambda delimiter: scores[delimiter])
    if scores[best][0]:
        return best
    widths = [len(record.filled) for record in records(lines, " ") if record.filled]
    has_quotes = '"' in text
    # R's write.table quotes the header, and gives the row names none.
    has_row_names = len(widths) > 1 and lines[0].startswith('"') and set(widths[1:]) == {widths[0] + 1}
    if spaces_may_delimit and (has_row_names or (len(set(widths)) == 1 and widths[0] > 1)):
        return " " if has_quotes else SPACES
    return ","


def _is_aligned(lines: Sequence[str]) -> bool:
    """Columns set out with spaces, and last a name in quotes, before which there may be a tab."""
    if len(set(map(len, map(WORD.findall, lines[:5]))) - {0}) > 1:
        return False
    rows = [words for line in lines if (words := WORD.findall(line))]
    body = rows[1:] or rows
    return (
        len({len(words) for words in rows}) == 1
        and any(words[-1].startswith('"') for words in body)
        and not any(re.search('[,;|]$|^[^"].*[";|]', word) for words in body for word in words[:-1])
        and any(re.search(r"\S {2,}\S", re.sub('"[^"]*"', "q", line)) for line in lines)
    )


def is_one_column(rows: Sequence[Record]) -> bool:
    return len(rows[0].fields) == 1 and not any("," in field for row in rows for field in row.fields)


def may_be_phrases(lines: Sequence[str], rows: Sequence[Record]) -> bool:
    has_words = not all(looks_like_value(field) or is_missing(field) for field in rows[0].fields)
    return has_words and not any("  " in line.strip() for line in lines)
