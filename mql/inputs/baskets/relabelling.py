"""New rows of a wide source, as the items that a model learnt from other rows."""

import re
from collections.abc import Sequence

from mql.data.pinning import Pinning
from mql.data.query import literal, quoted
from mql.data.types import Column, SqlType
from mql.inputs.baskets.items import text_of
from mql.inputs.baskets.wide import is_present
from mql.inputs.binning import RANGE_LABEL

_NUMBER = re.compile(r"-?(\d+(\.\d+)?(e[-+]?\d+)?|inf)")
_DIGITS = {"false": "0", "true": "1"}


def wide_items_among(labels: Sequence[str], columns: Sequence[Column], pinning: Pinning) -> tuple[list[str], list[str]]:
    """SQL for each of a row's items, which may be NULL; and the labels that are of none of the columns.

    Names ignore case, and numbers and truth values match whatever their types.
    """
    items, placed = list[str](), set[str]()
    for name, kind in columns:
        own = [label for label in labels if label[: len(name) + 1].lower() in (name.lower(), f"{name.lower()}=")]
        column = quoted(name)
        placed.update(own)
        for prefix in sorted({label[: len(name) + 1] for label in own}):
            if len(prefix) == len(name):
                items.append(f"if({is_present(column, kind)}, {literal(prefix)}, NULL)")
            else:
                items.append(f"{literal(prefix)} || {text_of(pinning.cast(column, kind, 'VARCHAR'), kind.is_float)}")
        for label in own if kind.is_number or kind.id == "boolean" else ():
            if test := _test(column, kind, label[len(name) + 1 :]):
                items.append(f"if({test}, {literal(label)}, NULL)")
    return items, [label for label in labels if label not in placed]


def _test(column: str, kind: SqlType, value: str) -> str | None:
    def number(text: str) -> str:
        """In a type that loses none of the column's digits, and gains none."""
        is_whole = kind.is_integer and re.fullmatch(r"-?\d{1,38}", text)
        return f"TRY_CAST({literal(text)} AS {'HUGEINT' if is_whole else 'FLOAT' if kind.id == 'float' else 'DOUBLE'})"

    column += "::INTEGER" * (kind.id == "boolean")
    if bounds := RANGE_LABEL.fullmatch(value):
        return f"{column} >= {number(bounds[1])} AND {column} {'<=' if bounds[3] == ']' else '<'} {number(bounds[2])}"
    value = _DIGITS.get(value, value)
    return f"{column} = {number(value)}" if _NUMBER.fullmatch(value) else None
