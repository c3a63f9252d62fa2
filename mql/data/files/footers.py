"""Recognise the totals and footnotes under a table.

A first word is never enough, since goods are named `Total 0%` and `Printed mug`. In doubt a row is kept.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from mql.data.files.layout import Layout
from mql.data.files.records import Record, column_of, holds_values, is_rule, records
from mql.data.files.spellings import is_missing, looks_like_value
from mql.data.files.titles import REMARK

_MOST_FOOTERS, _ENOUGH_TO_JUDGE = 12, 300
TOTAL = r"(?i)(grand |sub-?|overall )?(total[se]?|totaal|sum|summe|suma|gesamt(summe|ergebnis)?|итого|合計|合计)\b"
_BARE_TOTAL = re.compile(TOTAL + r" ?:?")
_NAMED_TOTAL = re.compile(TOTAL + r".{1,30}")
_SUMMARY = re.compile(r"(?i)(all|overall|average|avg|mean|median|count|min(imum)?|max(imum)?|vat|tax) ?:?")
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")


@dataclass(frozen=True)
class _Body:
    """The rows above some that may be footers."""

    rows: Sequence[Record]  # Only the first, in a long file.
    is_whole: bool
    whole_column: Callable[[int], Counter[str]]

    def may_add_up_to(self, row: Record) -> bool:
        return any(self._may_be_sum(field, at) for at, field in enumerate(row.fields))

    def adds_up_to(self, row: Record) -> bool:
        """This reads a long file once more. Two numbers give a third too often by chance."""
        likely = ((at, field) for at, field in enumerate(row.fields) if self._may_be_sum(field, at))
        return len(self.rows) > 2 and any(_is_sum(field, self.whole_column(at)) for at, field in likely)

    def _may_be_sum(self, text: str, at: int) -> bool:
        if not (total := _amount(text)):
            return False
        column = Counter(column_of(self.rows, at))
        return _is_sum(text, column) if self.is_whole else 0 < (_sum(column) or 0) <= total


def last_rows(tail: Sequence[str], delimiter: str) -> list[Record]:
    rows: list[Record] = []
    for at in range(len(tail) - 1, -1, -1):
        if tail[at].count('"') % 2 or len(rows) == _MOST_FOOTERS:  # Part of a quoted value, perhaps.
            break
        rows += [row for row in records(tail[at : at + 1], delimiter, at) if row.filled]
    return rows[::-1]


def find_footers(
    last: Sequence[Record], layout: Layout, whole_file: bool, all_rows: Callable[[], Iterator[Record]]
) -> Sequence[Record]:
    """The longest run of last rows that is all footers. `whole_file` says that the sample holds all rows."""

    @cache
    def whole_column(at: int) -> Counter[str]:
        return Counter(row.fields[at] for row in all_rows() if at < len(row.fields))

    for start in range(len(last)):
        run = last[start:]

        def column_above(at: int, run: Sequence[Record] = run) -> Counter[str]:
            return whole_column(at) - Counter(column_of(run, at))

        rows = layout.sample[: -len(run)] if whole_file else layout.sample[:_ENOUGH_TO_JUDGE]
        set_apart = start > 0 and last[start - 1].end < run[0].start
        if rows and _are_footers(run, _Body(rows, whole_file, column_above), set_apart):
            return run
    return []


def doubtful_footers(last: Sequence[Record], sample: Sequence[Record]) -> list[Record]:
    """Of the last rows that are kept, those that read like a total or a remark."""
    labels = Counter(field for row in sample[:_ENOUGH_TO_JUDGE] for field in row.filled)
    doubtful = [row for row in last if _has_summary_label(row) and labels[_words(row)[0][1]] < 2]
    if last and last[-1] not in doubtful and len(last[-1].filled) == 1 and " " in last[-1].fields[0]:
        fuller = sum(len(row.filled) > 1 for row in sample)
        if fuller >= max(len(sample) - 1, 1) and not looks_like_value(last[-1].fields[0]):
            doubtful.append(last[-1])
    return doubtful


def _are_footers(run: Sequence[Record], body: _Body, set_apart: bool) -> bool:
    under_total = False
    for row in run:
        if _is_total(row, body):
            under_total = True
        elif under_total and (_has_summary_label(row) or (len(row.filled) == 1 and _words(row))):
            continue
        elif not _is_footnote(row, body.rows, set_apart):
            return False
    return True


def _words(row: Record) -> list[tuple[int, str]]:
    """The fields that are neither values nor counts such as `2 items`, with their places."""
    return [
        (at, field)
        for at, field in enumerate(row.fields)
        if not (is_missing(field) or looks_like_value(field) or (at and re.fullmatch(r"\d+ [a-z]+s", field)))
    ]


def _has_summary_label(row: Record) -> bool:
    words = _words(row)
    labels = (_BARE_TOTAL, _NAMED_TOTAL, _SUMMARY)
    return len(words) == 1 < len(row.fields) and any(label.fullmatch(words[0][1]) for label in labels)


def _is_total(row: Record, body: _Body) -> bool:
    words, rows = _words(row), body.rows
    if len(words) > 1 or (not words and row.fields[0]):
        return False
    gaps = sum(not field and len(column_of(rows, at)) == len(rows) for at, field in enumerate(row.fields))
    if not words:
        return gaps >= len(row.filled) and body.adds_up_to(row)
    ((at, label),) = words
    if label in column_of(rows, at):
        return False
    if _BARE_TOTAL.fullmatch(label):
        is_bare = gaps > 0 and not any(map(_amount, row.fields))  # A number that is no sum speaks for a real row.
        return holds_values(rows, at) or is_bare or body.may_add_up_to(row)
    if not _NAMED_TOTAL.fullmatch(label):
        return False
    return (holds_values(rows, at) and (len(row.filled) == 1 or body.may_add_up_to(row))) or body.adds_up_to(row)


def _is_footnote(row: Record, body: Sequence[Record], set_apart: bool) -> bool:
    first, filled = row.fields[0], len(row.filled)
    if is_rule(row) or first.startswith("```") or _ROW_COUNT.fullmatch(" ".join(row.filled)):
        return True
    # Prose may hold delimiters, but it leaves no field out.
    if row.fields[:filled] != row.filled or looks_like_value(first):
        return False
    is_short = filled < min(len(other.filled) for other in body)
    set_apart = set_apart and body[-1].end - body[0].start < 1.5 * len(body)
    if REMARK.match(first):
        return set_apart or is_short or holds_values(body, 0)
    if not is_short or len(first.split()) < 2 or any(map(looks_like_value, row.filled)):
        return False
    is_sentence = len(first.split()) > 2 and not first.istitle()
    return (is_sentence or filled == 1) if holds_values(body, 0) else (is_sentence and filled == 1 and set_apart)


def _is_sum(text: str, column: Counter[str]) -> bool:
    total, known = _amount(text), _sum(column)
    return total is not None and known is not None and abs(total - known) <= 0.001 * abs(total)


def _sum(column: Counter[str]) -> float | None:
    parts = [(_amount(value), times) for value, times in column.items() if not is_missing(value)]
    return None if any(part is None for part, _ in parts) else sum((part or 0) * times for part, times in parts)


def _amount(text: str) -> float | None:
    """A number's rough value, whichever way it is written."""
    if not looks_like_value(text) or re.search(r"\d[-/:]\d", text):
        return None
    parts = re.fullmatch(r"(.*?)(?:[.,](\d{1,2}|\d{4,}))?\D*", text)
    whole, fraction = (re.sub(r"\D", "", part or "") for part in (parts.groups() if parts else ("", "")))
    return float(f"0{whole}.{fraction}") * (-1 if re.search("[-−(]", text) else 1)
