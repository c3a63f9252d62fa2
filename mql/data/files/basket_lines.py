"""Files with one basket a line."""

import re
from collections.abc import Sequence
from itertools import islice

from mql.data.files.basket_remarks import count_remarks_above, count_remarks_below
from mql.data.files.clean_copy import SAMPLE_LINES, copy_lines, trimmed
from mql.data.files.delimiters import declared_delimiter, delimiter_name
from mql.data.files.faults import unclosed_quote
from mql.data.files.headers import numbers_columns
from mql.data.files.reading import ReadOptions, Report
from mql.data.files.records import BLANKS, Record, records
from mql.data.files.text import TextFile
from mql.data.query import literal
from mql.data.scratch import Scratch
from mql.errors import Error
from mql.wording import listing

_DELIMITERS = "\t;,|"
_NUMBERED_NAME = re.compile(r"(?i)(item|product|article|column|col|v|x)[ _.]?\d+")
_PLURAL_NAME = re.compile(r"(?i)items|item\(s\)|products|baskets|transactions")
_QUOTED_LINE = '"((?:[^"]|"")*)"'
_PADDING_MARKS = ("NA", "N/A", "NaN", "nan", "NULL", "null", "None")


def read_baskets(scratch: Scratch, text: TextFile, options: ReadOptions, report: Report) -> str:
    """A query with columns `basket` and `items`."""
    head = list(islice(text.lines(), (options.skip or 0) + SAMPLE_LINES))
    delimiter, skip = declared_delimiter(head, options)
    if options.skip is None and (remarks := count_remarks_above(head[skip:])):
        _tell(report, "above", head[skip : skip + remarks])
        skip += remarks
    inner = _inside_quotes(head[skip:], delimiter)
    data = inner or head[skip:]
    delimiter = delimiter or _likeliest_delimiter(text, data)
    if not text.is_sheet:
        report.choices.append(f"separated by {delimiter_name(delimiter)}")
    line = "line"
    if inner:
        report.cautions.append("each line is quoted as a whole, so its items were read from inside the quotes")
        line = f"""if(regexp_full_match(trim(line), '{_QUOTED_LINE}'), replace(trim(line)[2:-2], '""', '"'), line)"""
    rows = [row for row in records(data, delimiter, skip) if row.filled]
    if not rows:
        raise Error("the file is empty", "check the file and its path")
    first, *rest = rows
    if options.header or (options.header is None and _is_header(first, rest)):
        report.cautions.append(f"set aside the header {first.quote()} (HEADER false keeps it)")
        skip, rows = first.end, rest
        if _first_column_is_no_item(first, rest):
            report.cautions.append("set aside the first column, which numbers the baskets or counts their items")
            line = f"""regexp_replace({line}, '^ *"?[0-9]+"?', '')"""
    if marks := [
        mark for mark in _PADDING_MARKS if mark not in options.nulls and any(row.filled[-1] == mark for row in rows)
    ]:
        report.cautions.append(f"read {marks[0]} as an item (if it pads the baskets, NULLS '{marks[0]}' drops it)")

    def without_remarks(tail: Sequence[str]) -> int:
        kept = len(tail) - (count_remarks_below(tail) if options.skip is None else 0)
        _tell(report, "below", tail[kept:])
        return kept

    copy = f"(SELECT {line} AS line FROM {copy_lines(scratch, text, skip, without_remarks)})"
    split = f"(SELECT line, {_fields(delimiter)} AS fields FROM {copy})"
    absent = ", ".join(map(literal, options.nulls))
    items = f"list_filter(fields, lambda item: item NOT IN ({absent}))" if absent else "fields"
    lines = scratch.table(f"SELECT line, {items} AS items, len(fields) > 0 AS filled FROM {split}")
    fits = "bool_and(regexp_full_match(item, '-?(0|[1-9][0-9]{{0,{}}})'))"
    ((small, large),) = scratch.database.fetch(
        f"SELECT {fits.format(8)}, {fits.format(17)} FROM (SELECT DISTINCT unnest(items) AS item FROM {lines})"
    )
    _check_quotes(scratch, text, lines, delimiter, skip)
    kind = "INTEGER" if small else "BIGINT" if large else "VARCHAR"
    return f"SELECT row_number() OVER () AS basket, items::{kind}[] AS items FROM {lines} WHERE filled"


def _tell(report: Report, where: str, remarks: Sequence[str]) -> None:
    if quotes := [f'"{text}"' for line in remarks if (text := line.strip(",;\t\n "))]:
        report.cautions.append(f"set aside {where} the baskets: {listing(quotes)} (SKIP 0 keeps all)")


def _inside_quotes(lines: Sequence[str], delimiter: str | None) -> list[str] | None:
    """A column of baskets that was saved as CSV has each in quotes, but for those of one item."""
    marks = delimiter or _DELIMITERS
    inner, splits = [], False
    for line in lines:
        whole = re.fullmatch(_QUOTED_LINE, line.strip())
        has_mark = any(mark in line for mark in marks)
        if not whole and (has_mark or line.startswith('"')):
            return None
        splits |= has_mark
        inner.append(whole[1].replace('""', '"') + "\n" if whole else line)
    return inner if splits else None


def _likeliest_delimiter(text: TextFile, head: Sequence[str]) -> str:
    head = head[: len(head) - count_remarks_below(head)]
    bare = [re.sub('"[^"]*"', "", line).strip(BLANKS + "\n") for line in head]
    if any(mark in line for line in bare for mark in "\t;|"):
        # Beside another delimiter, the comma of `Milch 1,5%` is a decimal mark.
        bare = [re.sub(r"(?<=\d),(?=\d)", "", line) if any(map(str.isalpha, line)) else line for line in bare]
    best = max(_DELIMITERS, key=lambda delimiter: sum(delimiter in line for line in bare))
    if any(best in line for line in bare):
        return best
    # The first lines may all be baskets of one item, whose name has a space in it.
    if len(head) < SAMPLE_LINES or not any(map(str.isalpha, "".join(head))):
        return " "
    return next((delimiter for chunk in text.chunks() for delimiter in ";," if delimiter in chunk), " ")


def _is_header(row: Record, below: Sequence[Record]) -> bool:
    names, items = row.filled, [item for other in below for item in other.filled]
    if numbers_columns(row, below) and any(map(str.isalpha, "".join(items))):
        return True
    if not set(names).isdisjoint(items) or not (_PLURAL_NAME.fullmatch(names[0]) or len(names) > 1):
        return False
    numbered = names[1:] if _PLURAL_NAME.fullmatch(names[0]) else names
    # Where the items are codes such as X7, so is the first row.
    codes = sum(bool(_NUMBERED_NAME.fullmatch(item) or re.fullmatch(r"[A-Za-z]\d+", item)) for item in items)
    return all(map(_NUMBERED_NAME.fullmatch, numbered)) and (not numbered or 2 * codes < len(items))


def _first_column_is_no_item(header: Record, below: Sequence[Record]) -> bool:
    """An index, which has no name, or the number of items under `Item(s)`."""
    if not below or len(header.fields) == 1 or not all(row.fields[0].isdecimal() for row in below):
        return False
    counts = all(row.fields[0] == str(len(row.filled) - 1) for row in below)
    return not header.fields[0] or (counts and bool(_PLURAL_NAME.fullmatch(header.fields[0])))


def _field(delimiter: str) -> str:
    mark = re.escape(delimiter).replace("\\ ", " \t").replace("\\\t", "\t")
    return f'(?: *"(?:[^"]|"")*" *|[^{mark}]+)' if delimiter != " " else f'(?:"(?:[^"]|"")*"|[^{mark}]+)'


def _fields(delimiter: str) -> str:
    line = "replace(line, '\t', ' ')" if delimiter == " " else "line"
    unquoted = """if(regexp_full_match(field, ' *".*" *'), replace(trim(field)[2:-2], '""', '"'), field)"""
    quoted_fields = f"list_transform(regexp_extract_all(line, {literal(_field(delimiter))}), lambda field: {unquoted})"
    fields = f"""if(contains(line, '"'), {quoted_fields}, string_split({line}, {literal(delimiter)}))"""
    return f"list_filter(list_transform({fields}, lambda field: {trimmed('field')}), lambda item: item <> '')"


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
        raise unclosed_quote(text, skip + number + 1, line, "close it on this line, since a basket has no line break")
