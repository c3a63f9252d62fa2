"""Columns that are converted piece by piece give what they give whole."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mql.data import arrow
from mql.inputs.profiles import distinct_numbers
from mql.mining.supervised.schema import Attribute

SIZES = [[], [0], [5], [3, 0, 4], [200] * 400, [70_000], [70_000, 0, 1, 9_000]]


def in_chunks(values, sizes, kind):
    whole = pa.array([values[at % len(values)] for at in range(sum(sizes))], kind)
    return pa.chunked_array(map(whole.slice, np.cumsum([0, *sizes]), sizes), kind)


@pytest.mark.parametrize("sizes", SIZES)
def test_numbers(sizes):
    column, into = in_chunks([1, None, -3, 7, 2], sizes, pa.int64()), np.empty((sum(sizes), 2))
    wanted = [-1 if value is None else value for value in column.to_pylist()]
    arrow.copy_numbers(column, into[:, 1], -1)
    assert into[:, 1].tolist() == arrow.to_numpy(column, -1).tolist() == wanted


@pytest.mark.parametrize("sizes", SIZES)
def test_categories(sizes):
    column = in_chunks(["b", None, "unseen", "a", "b"], sizes, pa.string())
    attribute = Attribute("word", "text", "word", pa.array(["a", "b"]))
    np.testing.assert_equal(attribute.encode(column), [{"a": 0, "b": 1}.get(one, np.nan) for one in column.to_pylist()])


@given(st.lists(st.sampled_from([None, float("nan"), float("inf"), -1.5, 0.0, 2.0, 3.0])))
def test_distinct_numbers(values):
    known = [value for value in values if value is not None and not np.isnan(value)]
    numbers, counts = distinct_numbers(column := pa.array(values, pa.float64()))
    assert list(zip(numbers, counts, strict=True)) == [(one, known.count(one)) for one in sorted(set(known))]
    np.testing.assert_equal(column.to_pylist(), values)
