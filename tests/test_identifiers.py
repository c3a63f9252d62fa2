"""Identifiers and classes are told in bounded memory, with the same verdicts on Spark."""

import pytest

COLUMNS = """SELECT i AS serial, 7 * i AS order_id, i // 2 AS pair_id, if(i % 5 = 0, -1, i) AS gappy_id, 3 * i AS amount,
    'n' || (i * 2 // 3) AS mostly_own, 'n' || (i // 3) AS shared, i % 3 AS y FROM range({}) AS t(i)"""
LEFT_OUT = "left out as identifiers: serial, order_id, mostly_own"


@pytest.mark.parametrize("size", [300, 300_000])
def test_long_columns_get_the_verdicts_of_short_ones(db, size):
    result = db.execute(f"EXPLAIN MINE TREE FROM ({COLUMNS.format(size)}) PREDICTING y")
    assert LEFT_OUT in result.notes


def test_spark_gives_the_same_verdicts(db, twice):
    twice(COLUMNS.format(150_000))
    here, there = (db.execute(f"EXPLAIN MINE TREE FROM {name} PREDICTING y") for name in ("here", "there"))
    assert LEFT_OUT in there.notes
    assert here.notes == there.notes
    assert "the class y" in there.fetchall()[0][1]
