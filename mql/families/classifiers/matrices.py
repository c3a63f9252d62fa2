"""Matrices as tables, a row to a row."""

import numpy as np
import pyarrow.compute as pc

from mql.data.arrow import rows_as_lists, to_numpy
from mql.data.rows import Rows
from mql.data.types import DOUBLE, Column
from mql.kernels.job import Array


def as_rows(matrix: Array) -> Rows:
    lists = rows_as_lists(matrix.astype(np.float64))
    return Rows.of([Column("numbers", DOUBLE.list_of())], [lists])


def as_matrix(rows: Rows) -> Array:
    numbers = to_numpy(pc.list_flatten(rows.table.column(0)))
    return numbers.reshape(len(rows), len(numbers) // max(len(rows), 1))
