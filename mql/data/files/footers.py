"""Recognise totals and footnotes under a table."""

import re
from collections.abc import Sequence

from mql.data.files.layout import Layout, Record, records
from mql.data.files.spellings import is_missing, looks_like_value

_MOST_FOOTERS = 12
_TOTAL = re.compile(
    r"(?i)(grand |sub-?|overall )?(total[se]?|totaal|sum|summe|suma|gesamt(summe|ergebnis)?|итого|合計|合计)\b.{0,30}"
)
_REMARK = re.compile(
    r"(?i)(sources?|notes?|quelle)\s*:|(generated|exported|printed|created|end of) |[*†©#]+ |\(?\d+ (rows?|records?)\b"
)


def find_footers(tail: Sequence[str], layout: Layout, whole_file: bool) -> list[Record]:
    """The rows to set aside, at the end of the given lines. `whole_file` says that the sample holds all rows."""
    candidates: list[Record] = []
    for at in range(len(tail) - 1, -1, -1):
        if tail[at].count('"') % 2 or len(candidates) == _MOST_FOOTERS:  # Part of a quoted value, perhaps.
            break
        candidates += [row for row in records(tail[at : at + 1], layout.delimiter, at) if row.filled]
    # The longest run that is all footers when judged against the rows above it.
    for size in range(len(candidates), 0, -1):
        body = layout.sample[:-size] if whole_file else layout.sample
        rows = candidates[:size][::-1]
        set_apart = size < len(candidates) and candidates[size].end < rows[0].start
        if body and all(_is_total(row, body, whole_file) or _is_footnote(row, body, set_apart) for row in rows):
            return rows
    return []


def _is_total(row: Record, body: Sequence[Record], whole_file: bool) -> bool:
    words = [
        (at, field) for at, field in enumerate(row.fields) if not is_missing(field) and not looks_like_value(field)
    ]
    sums = any(_is_sum(field, _column(body, at), whole_file) for at, field in enumerate(row.fields))
    gaps = sum(not field and len(_column(body, at)) == len(body) for at, field in enumerate(row.fields))
    if not words:
        return sums and not row.fields[0] and gaps >= len(row.filled) and len(body) > 2
    at, label = words[0]
    if len(words) > 1 or not _TOTAL.fullmatch(label) or label in _column(body, at):
        return False
    return sums or _holds_values(body, at) or (gaps > 0 and " " not in label.lower().replace("grand ", ""))


def _is_footnote(row: Record, body: Sequence[Record], set_apart: bool) -> bool:
    first, usual = row.fields[0], min(len(other.filled) for other in body)
    set_apart = set_apart and body[-1].end - body[0].start < 1.5 * len(body)
    if _REMARK.match(first):
        return set_apart or len(row.filled) < usual or _holds_values(body, 0)
    if not first or is_missing(first) or looks_like_value(first) or len(row.filled) >= usual:
        return False
    return " " in first and (_holds_values(body, 0) or (set_apart and len(row.filled) == 1))


def _column(body: Sequence[Record], at: int) -> list[str]:
    return [row.fields[at] for row in body if at < len(row.fields) and not is_missing(row.fields[at])]


def _holds_values(body: Sequence[Record], at: int) -> bool:
    values = _column(body, at)
    return bool(values) and all(map(looks_like_value, values))


def _is_sum(text: str, column: Sequence[str], whole_file: bool) -> bool:
    total, parts = _amount(text), [_amount(value) for value in column]
    if total is None or None in parts or not total:
        return False
    known = sum(part or 0 for part in parts)
    return abs(total - known) <= 0.001 * abs(total) if whole_file else 0 < known <= total


def _amount(text: str) -> float | None:
    """A number's rough value, whichever way it is written."""
    if not looks_like_value(text) or re.search(r"\d[-/:]\d", text):
        return None
    parts = re.fullmatch(r"(.*?)(?:[.,](\d{1,2}|\d{4,}))?\D*", text)
    whole, fraction = (re.sub(r"\D", "", part or "") for part in (parts.groups() if parts else ("", "")))
    return float(f"0{whole}.{fraction}") * (-1 if re.search("[-−(]", text) else 1)
