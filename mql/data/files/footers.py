"""Recognise the totals and footnotes under a table.

A label is never enough, since a firm is named `Total` and goods `Printed mug`. In doubt a row is kept.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress, count

from mql.data.files.headers import REMARK
from mql.data.files.layout import TableLayout
from mql.data.files.records import Record, column_of, holds_values, is_rule, records
from mql.data.files.spellings import is_missing, looks_like_value

_MOST_FOOTERS, _ENOUGH_TO_JUDGE = 60, 300
TOTAL = r"(?i)(grand |sub-?|overall )?(total[se]?|totaal|sum|summe|suma|gesamt(summe|ergebnis)?|итого|合計|合计)\b"
_BARE_TOTAL = re.compile(TOTAL + r" ?:?")
_NAMED_TOTAL = re.compile(TOTAL + r".{1,30}")
_SUMMARY = re.compile(r"(?i)(all|overall|average|avg|mean|median|count|min(imum)?|max(imum)?|vat|tax) ?:?")
_LABEL = re.compile(
    "(?i)" + "|".join(one.pattern.removeprefix("(?i)") for one in (_BARE_TOTAL, _NAMED_TOTAL, _SUMMARY))
)
_MAY_BE_LETTER = re.compile("[A-\U0010ffff]")
_FOOTNOTE_MARK = re.compile(r"(\d\d?\)|\(\d\d?\)|\[\d\d?\]|\([Cc]\)) |.*:$")
_RULE = re.compile(r'"?_{5,}"?\W*')
_ROW_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")


@dataclass(frozen=True)
class _Body:
    """The rows above some that may be footers."""

    rows: Sequence[Record]  # Only the first, in a long file.
    whole_column: Callable[[int], Counter[str]]

    def adds_up_to(self, row: Record) -> bool:
        """This reads a long file once more."""
        return any(
            self._may_be_sum(field, at, mark) and _is_sum(field, self.whole_column(at), mark)
            for at, field in enumerate(row.fields)
            for mark in ".,"
        )

    def holds_only_values(self, at: int) -> bool:
        return holds_values(self.rows, at) and all(
            value.isdecimal() or is_missing(value) or looks_like_value(value) for value in self.whole_column(at)
        )

    def _may_be_sum(self, text: str, at: int, mark: str) -> bool:
        return bool(_amount(text, mark)) and _sum(Counter(column_of(self.rows, at)), mark) is not None


def last_rows(tail: Sequence[str], delimiter: str) -> list[Record]:
    # Statistical offices draw a rule above their footnotes, which may have line breaks.
    rule = max(compress(count(), map(_RULE.fullmatch, tail)), default=len(tail))
    rows = [row for row in records(tail[rule:], delimiter, rule) if row.filled][::-1]
    for at in reversed(range(rule)):
        if tail[at].count('"') % 2 or len(rows) >= _MOST_FOOTERS:  # Part of a quoted value, perhaps.
            break
        rows += [row for row in records(tail[at : at + 1], delimiter, at) if row.filled]
    return rows[::-1]


def find_footers(
    last: Sequence[Record], layout: TableLayout, whole_file: bool, whole_column: Callable[[int], Counter[str]]
) -> Sequence[Record]:
    """The longest run of last rows that is all footers. `whole_file` says that the sample holds all rows."""
    for start in range(len(last)):
        run = last[start:]

        def column_above(at: int, run: Sequence[Record] = run) -> Counter[str]:
            return whole_column(at) - Counter(column_of(run, at))

        rows = layout.sample[: -len(run)] if whole_file else layout.sample[:_ENOUGH_TO_JUDGE]
        set_apart = start > 0 and last[start - 1].end < run[0].start
        if rows and _are_footers(run, _Body(rows, column_above), set_apart):
            return run
    return []


def doubtful_footers(last: Sequence[Record], sample: Sequence[Record]) -> list[Record]:
    """Of the last rows that are kept, those that read like a total or a remark."""

    def is_rare(label: str) -> bool:
        return sum(row.fields.count(label) for row in sample[:_ENOUGH_TO_JUDGE]) < 2

    doubtful = [row for row in last if _has_summary_label(row) and is_rare(_words(row)[0][1])]
    if last and last[-1] not in doubtful and len(last[-1].filled) == 1 and " " in last[-1].fields[0]:
        fuller = sum(len(row.filled) > 1 for row in sample)
        if fuller >= max(len(sample) - 1, 1) and not looks_like_value(last[-1].fields[0]):
            doubtful.append(last[-1])
    return doubtful


def _are_footers(run: Sequence[Record], body: _Body, set_apart: bool) -> bool:
    under_total = among_notes = False
    for row in run:
        if _is_total(row, body):
            under_total = True
        elif under_total and (_has_summary_label(row) or (len(row.filled) == 1 and _words(row))):
            continue
        elif _is_footnote(row, body.rows, set_apart):
            among_notes |= is_rule(row) or set_apart
        elif not (among_notes and _lacks_the_values(row, body.rows)):
            return False
    return True


def _lacks_the_values(row: Record, body: Sequence[Record]) -> bool:
    """Whether the table has columns of numbers or dates, and the row has none in them."""
    places = [at for at in range(len(body[0].fields)) if holds_values(body, at)]
    return bool(places) and not any(looks_like_value(row.fields[at]) for at in places if at < len(row.fields))


def _words(row: Record) -> list[tuple[int, str]]:
    """The fields that are neither values nor counts such as `2 items`, with their places."""
    return [
        (at, field)
        for at, field in enumerate(row.fields)
        if not (is_missing(field) or looks_like_value(field) or (at and re.fullmatch(r"\d+ [a-z]+s", field)))
    ]


def _has_label(row: Record) -> bool:
    return bool(_MAY_BE_LETTER.search("".join(row.fields))) and any(map(_LABEL.fullmatch, row.fields))


def _has_summary_label(row: Record) -> bool:
    words = _words(row) if _has_label(row) else []
    return len(words) == 1 < len(row.fields) and bool(_LABEL.fullmatch(words[0][1]))


def _is_total(row: Record, body: _Body) -> bool:
    """A total adds up, or its label stands in a column of numbers or dates."""
    if row.fields[0] and not _has_label(row):
        return False
    words, rows = _words(row), body.rows
    if len(words) > 1 or (not words and row.fields[0]):
        return False
    if not words:
        gaps = sum(not field and len(column_of(rows, at)) == len(rows) for at, field in enumerate(row.fields))
        return gaps >= len(row.filled) and len(rows) > 2 and body.adds_up_to(row)
    ((at, label),) = words
    is_bare = bool(_BARE_TOTAL.fullmatch(label))
    if not (is_bare or _NAMED_TOTAL.fullmatch(label)) or label in column_of(rows, at):
        return False
    # Two numbers give a third too often by chance.
    return body.holds_only_values(at) or ((is_bare or len(rows) > 2) and body.adds_up_to(row))


def _is_footnote(row: Record, body: Sequence[Record], set_apart: bool) -> bool:
    first, filled = row.fields[0], len(row.filled)
    if is_rule(row) or first.startswith("```") or _ROW_COUNT.fullmatch(" ".join(row.filled)):
        return True
    # Prose may hold delimiters, but it leaves no field out.
    if row.fields[:filled] != row.filled or looks_like_value(first):
        return False
    is_short = all(filled < len(other.filled) for other in body)
    set_apart = set_apart and body[-1].end - body[0].start < 1.5 * len(body)
    if REMARK.match(first):
        return set_apart or is_short or holds_values(body, 0)
    if _FOOTNOTE_MARK.match(first) and is_short and not any(_FOOTNOTE_MARK.match(other.fields[0]) for other in body):
        return _lacks_the_values(row, body) and (set_apart or not first.endswith(":"))
    if not is_short or len(first.split()) < 2 or any(map(looks_like_value, row.filled)):
        return False
    is_sentence = len(first.split()) > 2 and not first.istitle()
    return (is_sentence or filled == 1) if holds_values(body, 0) else (is_sentence and filled == 1 and set_apart)


def _is_sum(text: str, column: Counter[str], mark: str) -> bool:
    """To within what rounding the rows may do."""
    total, known = _amount(text, mark), _sum(column, mark)
    return total is not None and known is not None and abs(total - known) <= 0.001 * abs(total)


def _sum(column: Counter[str], mark: str) -> float | None:
    total = 0.0
    for value, times in column.items():
        if (amount := _amount(value, mark)) is None and not is_missing(value):
            return None
        total += (amount or 0) * times
    return total


def _amount(text: str, mark: str) -> float | None:
    """A number's value, if this is its decimal mark."""
    if text.replace(mark, "", 1).isdecimal():
        return float(text.replace(mark, "."))
    other = "," if mark == "." else r"\."
    if not looks_like_value(text) or re.search(rf"\d[-/:]\d|[A-Za-z]|{other}(?!\d\d\d|\d\d,)", text):
        return None
    digits = re.sub(rf"[^\d{mark}]", "", text).replace(mark, ".")
    return float(digits) * (-1 if re.search("[-−(]", text) else 1) if digits.count(".") < 2 else None
