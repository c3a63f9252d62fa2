"""Rows with two keys as the cells of a matrix."""

from collections.abc import Sequence

import numpy as np

from mql.charts.figures.matrix import MOST_SIDE, Matrix, Side
from mql.charts.figures.text import number
from mql.charts.table import Chart, Table, first_seen, how_many, part_of
from mql.data.arrow import from_numpy
from mql.kernels.job import Array

_MOST_ACROSS = 20


def key_codes(table: Table, keys: Sequence[int]) -> tuple[Array, Array]:
    """Each row's key as a number, in the order of their first rows, and those rows."""
    codes = table.codes(keys[0])
    for key in keys[1:]:
        codes = first_seen(from_numpy(codes * len(table) + table.codes(key)))
    return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def pivot(table: Table, down: Sequence[int], across: Sequence[int]) -> tuple[Side, Array, Side]:
    """The first keys on both sides, and between them the row of each cell, or -1."""
    sides, places = [], []
    for keys, most in ((down, MOST_SIDE), (across, _MOST_ACROSS)):
        codes, firsts = key_codes(table, keys)
        sides.append(Side(" · ".join(table.names[key] for key in keys), table.labels(keys, firsts[:most])))
        places.append(codes)
    shown = np.flatnonzero((places[0] < MOST_SIDE) & (places[1] < _MOST_ACROSS))
    rows = np.full([len(side.labels) for side in sides], -1)
    rows[places[0][shown], places[1][shown]] = shown
    return sides[0], rows, sides[1]


def grid(table: Table, down: Sequence[int], across: Sequence[int], measure: int) -> Chart:
    left, rows, top = pivot(table, down, across)
    values = np.where(rows < 0, np.nan, table.numbers(measure)[rows])
    texts = np.full(rows.shape, "", object)
    written = zip(values[rows >= 0], table.labels([measure], rows[rows >= 0]), strict=True)
    texts[rows >= 0] = [text if np.isnan(value) else number(value) for value, text in written]
    shades = np.nan_to_num(values) / (np.abs(np.nan_to_num(values)).max() or 1)
    remarks = part_of(how_many(rows >= 0), len(table), "rows", "{}")
    name = table.names[measure]
    return Chart(f"{name} by {left.title} and {top.title}", remarks, Matrix(left, top, texts.tolist(), shades, name))
