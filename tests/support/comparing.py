"""Comparing results that were reached in two ways."""

from collections import Counter
from decimal import Decimal


def comparable(result, text=True):
    """Its rows, with numbers rounded. Without `text` strings are blanked, as they may quote a column's name."""
    return [_cell(row, text) for row in result.fetchall()]


def assert_same_in_any_order(first, second):
    ours, theirs = Counter(first), Counter(second)
    assert ours == theirs, f"{list(ours - theirs)[:2]} against {list(theirs - ours)[:2]}"


def _cell(value, text):
    if isinstance(value, dict):
        return _cell(list(value.values()), text)
    if isinstance(value, list | tuple):
        return tuple(_cell(part, text) for part in value)
    if isinstance(value, float | Decimal | int):
        return f"{float(value) + 0:.7g}" if not abs(value) < 1e-9 else "0"
    return value if text or not isinstance(value, str) else ""
