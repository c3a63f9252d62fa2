"""Counting and measuring given itemsets."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mql.kernels.itemsets.matching import Amounts, count, sum_amounts
from mql.kernels.itemsets.model import Baskets
from mql.kernels.job import Job
from tests.families.associations import twin
from tests.support.scale import little_capacity

items = st.integers(-1, 5)
amounts = st.integers(-(10**6), 10**6).map(lambda whole: whole / 8) | st.sampled_from([math.inf, -math.inf])
# A row has several items, as it does under a hierarchy.
baskets = st.lists(st.lists(st.tuples(st.lists(items, max_size=3), amounts), max_size=5), max_size=12)


def as_baskets(lists):
    return Baskets.of(np.cumsum([0, *map(len, lists)]), np.array([item for own in lists for item in own], np.int32))


@given(baskets, st.lists(st.sets(items, min_size=1).map(list), max_size=12), st.integers(1, 3))
def test_kernel_against_its_twin(baskets, itemsets, threads):
    job, rows = Job(threads, 10**6, math.inf), [row for basket in baskets for row in basket]
    held = as_baskets([[item for own, _ in basket for item in own] for basket in baskets])
    origins = as_baskets([own for own, _ in rows]).owners()
    carried = Amounts(origins, np.array([amount for _, amount in rows])[origins])
    expected = [twin.count_and_worth(baskets, itemset) for itemset in itemsets]
    assert count(job, held, as_baskets(itemsets), 6).tolist() == [number for number, _ in expected]
    found = sum_amounts(job, held, as_baskets(itemsets), 6, carried).totals()
    np.testing.assert_array_equal(found, [value for _, value in expected])


@pytest.mark.parametrize("room", [100, 10**9])
def test_a_huge_amount_leaves_other_patterns_their_digits(db, room):
    rows = "(1, 'a', 1.5::DOUBLE), (2, 'a', 1e-9), (3, 'b', 1e30), (4, 'c', 1.7e308), (5, 'c', 1.7e308), (6, 'c', -1.7e308)"
    db.execute(f"CREATE TABLE t AS FROM (VALUES {rows}) t(id, item, price)")
    with little_capacity(room):
        found = db.execute("MINE ITEMSETS FROM t GROUP BY id MEASURE price WITH SUPPORT COUNT 1").fetchall()
    assert {items[0]: value for items, *_, value in found} == {"a": 1.5 + 1e-9, "b": 1e30, "c": 1.7e308}
