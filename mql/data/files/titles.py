"""Tell the rows above a table from the table."""

import re
from collections.abc import Sequence

from mql.data.files.headers import is_header
from mql.data.files.records import Record, commonest, holds_values, is_rule
from mql.data.files.spellings import looks_like_value

_MOST_TITLES = 30
# How a line begins that is about the file, and no part of its data.
REMARK = re.compile(
    r"(?i)(sources?|notes?|quelle|completion time)\s*:|[*†©#]+ |```"
    r"|(generated|exported|printed|created)( ?:| (by|from|with|today)\b| (on|at)\b.*\d| \d+[-/.]\d+[-/.]\d)"
    r"|end of (file|report|data|export|list|table)\b"
    r"|\(?\d+ (rows?|records?)(\)|\.?$| (affected|selected|returned|exported|found|in set)\b)"
)


def may_be_title(row: Record, below: Sequence[Record]) -> bool:
    if not (row.fields[0] and below) or any(map(looks_like_value, below[0].filled)):
        return False
    return all(2 * len(row.filled) <= len(other.filled) for other in below[:100])


def count_titles(rows: Sequence[Record], is_headless: bool) -> int:
    """The rows above the table: each much emptier than the header, or than data that has none."""
    for at, row in enumerate(rows[: _MOST_TITLES + 1]):
        below = rows[at + 1 : at + 101]
        usual = commonest(len(other.filled) for other in below or [row])
        filled = len(row.filled)
        remark = filled == 1 and row.fields[0] and usual > 1 and (not below or is_header(below[0], below[1:]))
        set_apart = below and below[0].start > row.end and filled < len(below[0].filled)
        if remark or set_apart or is_label(row) or (2 * filled <= usual and usual > 2) or len(row.fields) == 1 < usual:
            continue
        titles = rows[:at]
        if is_headless or not is_header(row, below):
            data = [row, *below]
            while titles and _is_short_row(titles[-1], data):
                titles, data = titles[:-1], [titles[-1], *data]
            return len(titles) if _stand_above_data(titles, data[0], [row, *below]) else 0
        return at if _stand_above_header(titles, row, below) else 0
    return 0


def is_label(row: Record) -> bool:
    """As in `Store:,Leeds`."""
    return len(row.filled) <= 2 and [field.endswith(":") for field in row.filled] in ([True], [True, False])


def _stand_above_header(titles: Sequence[Record], header: Record, below: Sequence[Record]) -> bool:
    if not titles or any(len(title.filled) >= len(header.filled) and not is_label(title) for title in titles):
        return False
    if any(holds_values(below, at) for at in range(len(header.fields))):
        return True
    # Where all is text, the first row of data looks as much like a header as the real one.
    if header.start > titles[-1].end:
        return True
    values = {field for row in below if row.fields != header.fields for field in row.filled}
    return values.isdisjoint(header.filled) and all(
        is_rule(title)
        or REMARK.match(title.filled[0])
        or (is_label(title) and len(title.filled) < len(header.filled))
        or (len(title.filled) == 1 and (" " in title.filled[0] or len(title.fields) > 1))
        for title in titles
    )


def begins_the_data(row: Record, below: Sequence[Record]) -> bool:
    """Whether a row of one field, which might pass for a header, is the first of rows that have none."""
    return (
        len(below) > 1 and len(below[0].filled) > 1 and not is_header(below[0], below[1:]) and _is_short_row(row, below)
    )


def _is_short_row(row: Record, data: Sequence[Record]) -> bool:
    """One field, directly above the data, that fits its column."""
    if len(row.filled) != 1 or row.end < data[0].start:
        return False
    return looks_like_value(row.filled[0]) or not holds_values(data, row.fields.index(row.filled[0]))


def _stand_above_data(titles: Sequence[Record], first: Record, rows: Sequence[Record]) -> bool:
    """With no header to go by, only prose that cannot be a short row is a title."""
    if not titles or not all(len(title.filled) == 1 and " " in title.fields[0] for title in titles):
        return False
    is_foreign = holds_values(rows, 0) and not any(looks_like_value(title.fields[0]) for title in titles)
    stands_out = is_foreign or first.start > titles[-1].end
    return stands_out and all(len(row.fields) == len(rows[0].fields) > 1 for row in rows)
