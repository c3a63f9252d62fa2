"""A bar for each row, which many kinds share."""

from collections.abc import Callable, Sequence

import numpy as np

from mql.charts.figures.bars import Bar, Bars
from mql.charts.figures.text import number
from mql.charts.table import Chart, Table, highest, part_of
from mql.kernels.job import Array

MOST_BARS = 25


def _leading(values: Array, noun: str, in_order: bool) -> tuple[Array, list[str]]:
    """The first rows of a result that is sorted by these values, either way; or else those with the highest."""
    steps = np.diff(values[~np.isnan(values)])
    if in_order or (steps <= 0).all() or (steps >= 0).all():
        return np.arange(min(MOST_BARS, len(values))), part_of(MOST_BARS, len(values), noun, "The first {}")
    return highest(values, MOST_BARS), part_of(MOST_BARS, len(values), noun, "The highest {}")


def ranking(
    table: Table,
    title: str,
    noun: str,
    keys: Sequence[int],
    measure: int,
    spell: Callable[[float], str] = number,
    in_order: bool = False,
    then: int | None = None,
) -> Chart:
    """With several keys, the first gives the colours. `then` is the column of a rule's right side."""
    values = table.numbers(measure)
    rows, remarks = _leading(values, noun, in_order)
    members, groups = table.groups(keys[0], rows) if len(keys) > 1 else (None, None)
    labels = table.labels(keys, rows) if keys else [f"row {row + 1:,}" for row in rows]
    if then is not None:
        labels = [f"{lhs} => {rhs}" for lhs, rhs in zip(labels, table.labels([then], rows), strict=True)]
    written = table.labels([measure], rows)
    bars = [
        Bar(label, value, text if np.isnan(value) else spell(value), tip, 0 if members is None else members[at])
        for at, (label, value, text, tip) in enumerate(
            zip(labels, values[rows], written, table.tips(rows), strict=True)
        )
    ]
    return Chart(title, remarks, Bars(bars, table.names[measure], groups))


def up_to(table: Table, name: str) -> list[int]:
    """A column after the keys that lead it, such as those of partitions."""
    return [*(at for at in range(table[name]) if not table.types[at].is_float), table[name]][-4:]
