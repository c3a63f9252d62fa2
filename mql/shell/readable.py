"""Values as a person reads them best. A column's name and type decide, so a query over a result looks the same."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mql.result import Result
from mql.wording import cell_text, width

_BARS = "▁▂▃▄▅▆▇█"
_SPELT_OUT = 6


class Shown(NamedTuple):
    name: str
    texts: list[str]
    is_number: bool = False
    # The width that it keeps even at the cost of later columns.
    room: int = 0


def readable(result: Result, most_rows: int | None, screen: int, has_bars: bool = True) -> list[Shown]:
    rows, forms = list(result.for_display(most_rows)), _forms(result)
    bars = min(max(screen * 3 // 8, 1), 60)
    shown: list[Shown] = []
    for at, field in enumerate(result.arrow().schema):
        values, form = [row[at] for row in rows], forms[at]
        if pa.types.is_floating(field.type):
            shown.append(Shown(field.name, _decimals(values), True))
        elif form == "points" and has_bars:
            shown.append(Shown(field.name, _each(lambda points: _series(points, bars), values), room=bars))
        elif form == "rhs" and at and forms[at - 1] == "lhs":
            shown[-1] = Shown("lhs => rhs", _rules(shown[-1].texts, _each(_pattern, values), screen), room=screen // 2)
        elif form in ("items", "sequence", "lhs", "rhs"):
            shown.append(Shown(field.name, _each(_pattern, values), room=screen // 2))
        else:
            texts = [cell_text(value, rounded=True) for value in values]
            shown.append(Shown(field.name, texts, pa.types.is_integer(field.type) or pa.types.is_decimal(field.type)))
    return shown


def noun(result: Result) -> str:
    """What each row is."""
    forms = set(_forms(result))
    if {"lhs", "rhs"} <= forms:
        return "rule"
    if "support" in result.columns and forms & {"items", "sequence"}:
        return "itemset" if "items" in forms else "sequence"
    return "row"


def _forms(result: Result) -> list[str]:
    """Each column's name if it holds lists, as all with a form of their own do."""

    def fits(name: str, kind: pa.DataType) -> bool:
        if not hasattr(kind, "value_field"):
            return False
        if name == "points":
            return any(
                test(kind.value_type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
            )
        return name != "sequence" or hasattr(kind.value_type, "value_field")

    return [field.name if fits(field.name, field.type) else "" for field in result.arrow().schema]


def _each(text: Callable[[Any], str], values: Sequence[Any]) -> list[str]:
    return ["NULL" if value is None else text(value) for value in values]


def _pattern(items: Sequence[Any]) -> str:
    if items and all(isinstance(item, list) for item in items):
        return f"<{' '.join(map(_pattern, items))}>"
    return f"{{{cell_text(list(items), rounded=True)[1:-1]}}}"


def _rules(lefts: Sequence[str], rights: Sequence[str], screen: int) -> list[str]:
    room = max(map(width, lefts), default=0)
    if room + max(map(width, rights), default=0) + 4 > screen // 2:  # Too wide to line the arrows up.
        room = 0
    return [f"{' ' * (room - width(left))}{left} => {right}" for left, right in zip(lefts, rights, strict=True)]


def _decimals(values: Sequence[float | None]) -> list[str]:
    """One number of places for the column, so that the points line up, and no more than it needs."""
    plain = {value for value in values if value is not None and (value == 0 or 1e-4 <= abs(value) < 1e15)}
    smallest = min((abs(value) for value in plain if value), default=1)
    most = 2 if smallest >= 1000 else max(4, 2 - math.floor(math.log10(smallest)))
    places = next((n for n in range(1, most) if all(math.isclose(v, round(v, n), rel_tol=1e-15) for v in plain)), most)
    return _each(lambda value: f"{value:.{places}f}" if value in plain else f"{value:.4g}", values)


def _series(points: Sequence[Any], cells: int) -> str:
    values = np.array(points, float)
    known = values[np.isfinite(values)]
    if not len(known):
        return cell_text(list(points), rounded=True)
    low, high = float(known.min()), float(known.max())
    heights = (values / 2 - low / 2) / ((high / 2 - low / 2) or 1)  # In halves, whose difference cannot overflow.
    usual, bars = np.median(heights[np.isfinite(heights)]), ""
    for part in np.array_split(heights, min(cells, len(heights))):
        part = part[np.isfinite(part)]
        # The most unusual point stands for its stretch, where a mean would hide a spike.
        bars += _BARS[round(part[np.abs(part - usual).argmax()] * (len(_BARS) - 1))] if len(part) else "·"
    if len(points) <= _SPELT_OUT:
        return f"{bars} {cell_text(list(points), rounded=True)}"
    return f"{bars} {len(points):,} points, {low:.6g} to {high:.6g}"
