"""Recognise the totals and footnotes under a table, and the remarks around a file of baskets."""

import re
from collections.abc import Sequence

from mql.data.files.layout import Layout, Record, column_of, holds_values, records
from mql.data.files.spellings import is_missing, looks_like_value

_MOST_FOOTERS, _ENOUGH_TO_JUDGE = 12, 300
_PADDING = ' \t,;"\n'
_TOTAL = re.compile(
    r"(?i)(grand |sub-?|overall )?(total[se]?|totaal|sum|summe|suma|gesamt(summe|ergebnis)?|итого|合計|合计)\b.{0,30}"
)
_REMARK = re.compile(
    r"(?i)(sources?|notes?|quelle)\s*:|(generated|exported|printed|created|end of) "
    r"|[*†©#]+ |```|\(?\d+ (rows?|records?)\b"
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
        body = layout.sample[:-size] if whole_file else layout.sample[:_ENOUGH_TO_JUDGE]
        rows = candidates[:size]
        set_apart = size < len(candidates) and candidates[size].end < rows[-1].start
        if body and all(_is_footnote(row, body, set_apart) or _is_total(row, body, whole_file) for row in rows):
            return rows[::-1]
    return []


def count_remarks_above(lines: Sequence[str]) -> int:
    """Among baskets, only a marked line or a phrase that stands apart can be told from a basket of one item."""
    texts = [line.strip(_PADDING) for line in lines]
    marked = next((at for at, text in enumerate(texts) if text and not _REMARK.match(text)), len(texts))
    is_title = len(texts) > marked + 6 and not texts[marked + 1] and _is_phrase(texts[marked], texts[marked + 2 :])
    return marked + is_title


def count_remarks_below(lines: Sequence[str]) -> int:
    texts = [line.strip(_PADDING) for line in lines]
    end = len(texts)
    while end > 1:
        text, above = texts[end - 1], texts[: end - 1]
        is_total = _TOTAL.fullmatch(text) and re.search(r"[\s,;:]\d", text) and not _recurs(text, above)
        stands_apart = end > 6 and not above[-1] and _is_phrase(text, above)
        if text and not (_REMARK.match(text) or is_total or stands_apart):
            break
        end -= 1
    return len(texts) - end


def _is_phrase(text: str, others: Sequence[str]) -> bool:
    blanks_are_rare = sum(not other for other in others) <= 1 + len(others) // 50
    return (
        bool(re.fullmatch(r"[^,;\t]+ [^,;\t]+", text))
        and text[0].isupper()
        and blanks_are_rare
        and not _recurs(text, others)
    )


def _recurs(text: str, others: Sequence[str]) -> bool:
    first = re.split("[,;\t]", text)[0]
    return any(first in other for other in others)


def _is_total(row: Record, body: Sequence[Record], whole_file: bool) -> bool:
    words = [
        (at, field) for at, field in enumerate(row.fields) if not is_missing(field) and not looks_like_value(field)
    ]
    if len(words) > 1 or (words and not _TOTAL.fullmatch(words[0][1])) or (not words and row.fields[0]):
        return False
    gaps = sum(not field and len(column_of(body, at)) == len(body) for at, field in enumerate(row.fields))
    sums = (_is_sum(field, column_of(body, at), whole_file) for at, field in enumerate(row.fields) if field)
    if not words:
        return gaps >= len(row.filled) and len(body) > 2 and any(sums)
    ((at, label),) = words
    if label in column_of(body, at):
        return False
    return holds_values(body, at) or (gaps > 0 and " " not in label.lower().replace("grand ", "")) or any(sums)


def _is_footnote(row: Record, body: Sequence[Record], set_apart: bool) -> bool:
    first = row.fields[0]
    if " " not in first and not _REMARK.match(first):
        return False
    usual = min(len(other.filled) for other in body)
    set_apart = set_apart and body[-1].end - body[0].start < 1.5 * len(body)
    if _REMARK.match(first):
        return first.startswith("```") or set_apart or len(row.filled) < usual or holds_values(body, 0)
    if looks_like_value(first) or len(row.filled) >= usual:
        return False
    return holds_values(body, 0) or (set_apart and len(row.filled) == 1)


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
