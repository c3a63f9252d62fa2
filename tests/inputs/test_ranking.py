"""Partitions are those that DuckDB's own sort of the whole rows gives."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import mql
from mql.data import arrow

KEYS = [
    "nullif(i % 5, 2)",
    "NULL",
    "i % 2 = 0",
    "-(i % 3)::HUGEINT",
    "(i % 3 / 2)::DECIMAL(4, 1)",
    "DATE '2020-01-01' - (i % 4)::INTEGER",
    "['infinity', NULL, '2020-01-01', '-infinity', '1900-01-01'][i % 5 + 1]::TIMESTAMP",
    "[18446744073709551615, 0, NULL][i % 3 + 1]::UBIGINT",
    "['b', '', NULL, 'A', 'a'][i % 5 + 1]",
    "['a', 'B', 'A', 'b'][i % 4 + 1] COLLATE nocase",
    "['z', 'ä', 'a'][i % 3 + 1] COLLATE de",
    "[['a', 'B', 'A'][i % 3 + 1] COLLATE nocase]",
    "{'word': ['a', 'B', 'A'][i % 3 + 1] COLLATE nocase, 'number': i % 2}",
    "['b', NULL, 'a'][i % 3 + 1]::ENUM('b', 'a')",
    "[[], NULL, [0], [0, 0]][i % 4 + 1]",
    "['nan'::DOUBLE, -0.0::DOUBLE, NULL, -('nan'::DOUBLE), 0.0::DOUBLE][i % 5 + 1]",
    "[INTERVAL 40 DAY, INTERVAL 1 MONTH, INTERVAL 30 DAY][i % 3 + 1]",
    "['10:00:00+01', '09:00:00+00', '09:30:00+00'][i % 3 + 1]::TIMETZ",
    "['101', '1', '0111'][i % 3 + 1]::BIT",
    "md5((i % 3)::VARCHAR)::UUID",
    "(-(i % 3))::VARCHAR::BLOB",
    "(i % 3 - 1)::BIGNUM",
    "to_timestamp(-(i % 3))",
    "MAP {i % 2: 'a'}",
    "to_json(i % 11)",
    "(i % 3)::UNION(number BIGINT, word VARCHAR)",
    "[(i % 3)::VARIANT, 'a'::VARIANT][i % 2 + 1]",
]


def check_partitions(keys, size, settings=""):
    names = ", ".join(f"k{at}" for at in range(len(keys)))
    with mql.connect() as db:
        db.execute(f"{settings} CREATE TABLE t({names}, i) AS SELECT {', '.join(keys)}, i FROM range({size}) r(i)")
        shown = ", ".join(f"first(k{at}::VARCHAR) OVER (PARTITION BY {names} ORDER BY i)" for at in range(len(keys)))
        wanted = db.execute(f"SELECT {shown}, i FROM t ORDER BY {names}, i").fetchall()
        found = db.execute(f"SELECT COLUMNS('^k')::VARCHAR, i FROM (MINE OUTLIERS OF i FROM t PARTITION BY {names})")
        assert found.fetchall() == wanted


@pytest.mark.filterwarnings("ignore::mql.DataWarning")
@pytest.mark.parametrize("key", KEYS)
def test_each_type_of_key_is_ordered_and_compared_as_in_sql(key):
    check_partitions([key], 30)


@pytest.mark.filterwarnings("ignore::mql.DataWarning")
@settings(max_examples=20)
@given(keys=st.lists(st.sampled_from(KEYS), min_size=1, max_size=3), size=st.sampled_from([0, 1, 7, 300]))
@example(keys=["i % 256"], size=600)
@example(keys=["nullif(i % 3, 0)", "nullif(i % 2 = 0, true)", "-(i % 5)"], size=0)
@example(keys=["nullif(i % 3, 0)", "nullif(i % 2 = 0, true)", "-(i % 5)"], size=90)
@example(keys=["i % 70000 // 300", "-(i % 70000)"], size=140_000)
def test_several_keys_and_any_number_of_partitions(keys, size):
    check_partitions(keys, size)


def test_the_default_collation_holds():
    check_partitions(["['a', 'B', 'A', 'b'][i % 4 + 1]"], 30, "SET default_collation = 'nocase';")


def test_a_stream_that_can_be_read_only_once_is_partitioned_by_text(db):
    db.register("once", pa.table({"shop": list("bab") * 3, "x": range(9)}).to_reader())
    found = db.execute("SELECT shop, x FROM (MINE OUTLIERS OF x FROM once PARTITION BY shop)").fetchall()
    assert found == sorted(zip("bab" * 3, range(9), strict=True))


@given(sizes=st.lists(st.integers(0, 40), min_size=1, max_size=5), count=st.integers(0, 80), seed=st.integers(0, 99))
def test_a_column_too_large_for_one_array_is_taken_in_pieces(sizes, count, seed):
    chunks = [
        pa.array([f"{size} {at}" if at % 7 else None for at in range(size)], pa.string()) for size in [*sizes, 50]
    ]
    table = pa.table({"text": pa.chunked_array(chunks)})
    places = np.random.default_rng(seed).integers(len(table), size=count)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrow, "_MOST_OFFSET", 200)
        found = arrow.taken(table, places)
    assert found.equals(table.take(places))
