"""Files with one basket a line."""

import re
from collections.abc import Sequence
from itertools import islice

from mql.data.files.clean_copy import SAMPLE_LINES, copy_lines, trimmed
from mql.data.files.faults import unclosed_quote
from mql.data.files.footers import count_remarks_above, count_remarks_below
from mql.data.files.layout import BLANKS, declared_delimiter, delimiter_name, records
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.text import TextFile
from mql.data.query import literal
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import listing

_NUMBERED_NAME = re.compile(r"(?i)(item|product|article|column|col|v)[ _]?\d+")


def read_baskets(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    """A query with columns `basket` and `items`."""
    head = list(islice(text.lines(), (options.skip or 0) + SAMPLE_LINES))
    delimiter, skip = declared_delimiter(head, options)
    if options.skip is None and (remarks := count_remarks_above(head[skip:])):
        _tell(report, "above", head[skip : skip + remarks])
        skip += remarks
    delimiter = delimiter or _likeliest_delimiter(text, head[skip:])
    if not text.is_sheet:
        report.choices.append(f"separated by {delimiter_name(delimiter)}")
    first = next((row for row in records(head[skip:], delimiter, skip) if row.filled), None)
    if first is None:
        raise Error("the file is empty", "check the file and its path")
    numbered = len(first.filled) > 1 and all(_NUMBERED_NAME.fullmatch(name) for name in first.filled)
    if options.header or (options.header is None and numbered and not _recurs(first.filled, head[first.end :])):
        report.cautions.append(f"set aside the header {first.quote()}")
        skip = first.end

    def without_remarks(tail: Sequence[str]) -> int:
        kept = len(tail) - count_remarks_below(tail)
        _tell(report, "below", tail[kept:])
        return kept

    copy = copy_lines(scratch, text, skip, without_remarks)
    lines = scratch.table(f"SELECT line, {_items(delimiter, options.nulls)} AS items FROM {copy}")
    fits = "bool_and(regexp_full_match(item, '-?(0|[1-9][0-9]{{0,{}}})'))"
    ((small, large),) = scratch.database.fetch(
        f"SELECT {fits.format(8)}, {fits.format(17)} FROM (SELECT DISTINCT unnest(items) AS item FROM {lines})"
    )
    _check_quotes(scratch, text, lines, delimiter, skip)
    kind = "INTEGER" if small else "BIGINT" if large else "VARCHAR"
    return f"SELECT row_number() OVER () AS basket, items::{kind}[] AS items FROM {lines} WHERE len(items) > 0"


def _tell(report: Report, where: str, remarks: Sequence[str]) -> None:
    if quotes := [f'"{text}"' for line in remarks if (text := line.strip(",;\t\n "))]:
        report.cautions.append(f"set aside {where} the baskets: {listing(quotes)}")


def _likeliest_delimiter(text: TextFile, head: Sequence[str]) -> str:
    def lines_with(delimiter: str, lines: Sequence[str]) -> int:
        return sum(delimiter in re.sub('"[^"]*"', "", line).strip(BLANKS + "\n") for line in lines)

    head = head[: len(head) - count_remarks_below(head)]
    best = max("\t;,", key=lambda delimiter: lines_with(delimiter, head))
    if lines_with(best, head):
        return best
    # The first lines may all be baskets of one item, whose name has a space in it.
    if len(head) < SAMPLE_LINES or not any(map(str.isalpha, "".join(head))):
        return " "
    return next((delimiter for chunk in text.chunks() for delimiter in ";," if delimiter in chunk), " ")


def _recurs(names: Sequence[str], lines: Sequence[str]) -> bool:
    return any(names[0] in line or names[-1] in line for line in lines)


def _field(delimiter: str) -> str:
    mark = re.escape(delimiter).replace("\\ ", " \t").replace("\\\t", "\t")
    return f'(?: *"(?:[^"]|"")*" *|[^{mark}]+)' if delimiter != " " else f'(?:"(?:[^"]|"")*"|[^{mark}]+)'


def _items(delimiter: str, nulls: Sequence[str]) -> str:
    line = "replace(line, '\t', ' ')" if delimiter == " " else "line"
    unquoted = """if(regexp_full_match(field, ' *".*" *'), replace(trim(field)[2:-2], '""', '"'), field)"""
    quoted_fields = f"list_transform(regexp_extract_all(line, {literal(_field(delimiter))}), lambda field: {unquoted})"
    fields = f"""if(contains(line, '"'), {quoted_fields}, string_split({line}, {literal(delimiter)}))"""
    absent = ", ".join(map(literal, ("", *nulls)))
    return (
        f"list_filter(list_transform({fields}, lambda field: {trimmed('field')}), lambda item: item NOT IN ({absent}))"
    )


def _check_quotes(scratch: Scratch, text: TextFile, lines: str, delimiter: str, skip: int) -> None:
    mark = "[ \t]" if delimiter == " " else re.escape(delimiter).replace("\\\t", "\t")
    rest = literal(f'(^|{mark}) *"')
    closed = literal(f'(^|{mark}) *"(?:[^"]|"")*" *($|{mark})')
    # Neighbouring fields share a delimiter, so it takes two rounds to remove all that are well quoted.
    left = rf"regexp_replace(regexp_replace(line, {closed}, '\1\2', 'g'), {closed}, '\1\2', 'g')"
    faulty = scratch.database.fetch(
        f"""SELECT rowid - (SELECT min(rowid) FROM {lines}), line FROM {lines} """
        f"""WHERE contains(line, '"') AND regexp_matches({left}, {rest}) ORDER BY rowid ASC LIMIT 1"""
    )
    for number, line in faulty:
        raise unclosed_quote(text, skip + number + 1, line)
