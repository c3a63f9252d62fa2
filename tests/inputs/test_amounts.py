"""MEASURE on each shape of source, against sums taken one basket at a time."""

from collections import Counter
from itertools import combinations

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from tests.support.scale import little_capacity

AMOUNT = st.none() | st.integers(-5, 9)
ROWS = st.lists(
    st.tuples(st.lists(st.tuples(st.sampled_from(["a", "b", "c", None]), AMOUNT), max_size=4), AMOUNT), max_size=6
)


def twin(baskets):
    """A basket is a list of amounts, each with the items that share it."""
    values = Counter()
    for basket in baskets:
        held = sorted({item for items, _ in basket for item in items} - {None})
        for itemset in (some for size in range(len(held)) for some in combinations(held, size + 1)):
            values[itemset] += sum(amount or 0 for items, amount in basket if set(items) & set(itemset))
    return dict(values)


def values(db, clauses):
    return {
        tuple(items): value
        for items, *_, value in db.execute(f"MINE ITEMSETS {clauses} WITH SUPPORT COUNT 1").fetchall()
    }


@settings(max_examples=15)
@given(ROWS)
def test_amounts_of_lists(db, rows):
    columns = {
        "pair": pa.array([at // 2 for at in range(len(rows))], pa.int64()),
        "goods": pa.array([[item for item, _ in line] or None for line, _ in rows], pa.list_(pa.string())),
        "paid": pa.array([[amount for _, amount in line] for line, _ in rows], pa.list_(pa.int64())),
        "total": pa.array([total for _, total in rows], pa.int64()),
    }
    db.register("t", pa.table(columns))
    each = [[([item], amount) for item, amount in line] for line, _ in rows]
    once = [[([item for item, _ in line], total)] for line, total in rows]
    for clauses, baskets in (("FROM t {} MEASURE paid", each), ("OF goods FROM t {} MEASURE total", once)):
        assert values(db, clauses.format("")) == twin(baskets)
        pairs = [[one for basket in baskets[at : at + 2] for one in basket] for at in range(0, len(rows), 2)]
        assert values(db, "OF goods " + clauses.removeprefix("OF goods").format("GROUP BY pair")) == twin(pairs)


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        (
            "FROM (SELECT 'n' AS shop, 'y' AS line, 2.5 AS paid) MEASURE paid",
            {("line=y",): 2.5, ("shop=n",): 2.5, ("line=y", "shop=n"): 2.5},
        ),
        ("FROM (SELECT ['a'] AS goods, [0.1]::DECIMAL(3, 1)[1] AS paid FROM range(3)) MEASURE paid", {("a",): 0.3}),
        ("FROM (SELECT ['a'] AS goods, NULL::INT[] AS paid) MEASURE paid", {("a",): 0}),
        ("FROM (SELECT ['a', 'a'] AS goods) MEASURE len(goods)", {("a",): 2}),
    ],
)
def test_the_default_items_are_not_what_measure_names(db, clauses, expected):
    assert values(db, clauses) == expected


@pytest.mark.parametrize(
    "clauses", ["OF goods FROM t MEASURE paid", "OF goods FROM t MEASURE n", "OF a, b FROM t MEASURE n"]
)
def test_amounts_are_the_same_in_shards(db, clauses):
    db.execute(
        "CREATE OR REPLACE TABLE t AS SELECT n, n % 3 AS a, n % 5 AS b, [a, b] AS goods, [n, -2] AS paid FROM range(900) r(n)"
    )
    statement = f"MINE ITEMSETS {clauses} PARTITION BY n % 2 WITH SUPPORT 1%"
    with little_capacity(20_000):
        sharded = db.execute(statement)
    assert "shards" in sharded.steps[0].detail
    assert sharded.fetchall() == db.execute(statement).fetchall()


@pytest.mark.parametrize(
    ("clauses", "message"),
    [
        ("FROM {}", "differ in length"),
        ("OF goods FROM {} GROUP BY n", "differ in length"),
        ("OF n FROM {}", "items are not"),
    ],
)
def test_a_list_of_amounts_must_match_the_items(db, clauses, message):
    with pytest.raises(mql.Error, match=message):
        values(db, clauses.format("(SELECT 1 AS n, ['a', 'b'] AS goods, [1] AS paid)") + " MEASURE paid")
