"""SAMPLE takes the rows that sorting them all by their draws would."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.binder.options import Amount
from tests.support.scale import little_capacity

COLUMNS = [
    "i",
    "i % 3",
    "nullif(i // 2, 4)",
    "-(i % 2)::HUGEINT",
    "[[], NULL, [0], [0, 0]][i % 4 + 1]",
    "['a', 'A', 'b'][i % 3 + 1] COLLATE nocase",
    "[0.0::DOUBLE, -0.0::DOUBLE, 'nan'::DOUBLE][i % 3 + 1]",
    "[INTERVAL 1 MONTH, INTERVAL 30 DAY][i % 2 + 1]",
]


@settings(max_examples=20)
@given(
    columns=st.lists(st.sampled_from(COLUMNS), min_size=1, max_size=3),
    size=st.sampled_from([0, 1, 7, 300]),
    amount=st.sampled_from([Amount(0.02), Amount(0.5), Amount(1.0), Amount(number=3), Amount(number=999)]),
    seed=st.integers(0, 99),
    capacity=st.sampled_from([4000, 1e9]),
)
def test_the_sample_is_that_of_a_full_sort(columns, size, amount, seed, capacity):
    names = ", ".join(f"c{at}" for at in range(len(columns)))
    drawn = f"hash(xor(hash({names}, row_number() OVER (PARTITION BY {names})), hash({seed + 1}::UBIGINT)))"
    with mql.connect() as db:
        db.execute(f"CREATE TABLE t({names}) AS SELECT {', '.join(columns)} FROM range({size}) r(i)")
        draws = [draw for (draw,) in db.execute(f"SELECT DISTINCT {drawn} FROM t ORDER BY 1").fetchall()]
        highest = max(draws[: amount.at_least(len(draws))], default=0)
        counted = f"hash({names}), count(*) FROM {{}} GROUP BY 1 HAVING count(*) > 0"
        wanted = db.execute("SELECT " + counted.format(f"(FROM t QUALIFY {drawn} <= {highest})")).fetchall()
        with little_capacity(capacity):
            found = db.execute(f"MINE ICEBERG {counted.format('t')} WITH SAMPLE {amount} SEED {seed}").fetchall()
    assert sorted(found) == sorted(wanted)


@pytest.mark.parametrize("value", ["i", "i // 2"])
def test_a_window_sees_the_rows_that_are_not_taken(db, value):
    source = f"(SELECT {value} AS x FROM range(500) r(i))"
    found = db.execute(f"MINE ITEMSETS OF [count(*) OVER ()] FROM {source} WITH SUPPORT 100% SAMPLE COUNT 9")
    assert found.fetchall() == [([500], 9, 1)]


@pytest.mark.parametrize("value", ["i", "i // 2"])
def test_rows_that_could_not_be_sorted_in_memory_are_sampled(db, value):
    columns = ", ".join(f"sin({value} + {at}) AS x{at}" for at in range(10))
    db.execute("SET threads = 2; SET memory_limit = '40MB'")
    source = f"(SELECT {columns} FROM range(600000) r(i))"
    assert db.execute(f"MINE ICEBERG count(*) FROM {source} HAVING count(*) > 0 WITH SAMPLE COUNT 50").fetchall() == [
        (50,)
    ]
