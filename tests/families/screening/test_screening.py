"""MINE FEATURES and MINE OUTLIERS against their twins."""

import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.inputs.binning import equal_frequency
from mql.kernels import levels, segments
from tests.families.screening import twin

numbers = st.sampled_from([None, math.nan, math.inf, -math.inf, -0.0, 0.0, 0.0, 0.0, 1.0, 2.5, -7.0, 1e9])
texts = st.sampled_from([None, "a", "it's", ""])


def register(db, rows, **types):
    db.register("t", pa.Table.from_pylist([dict(zip(types, row, strict=True)) for row in rows], pa.schema(types)))


@given(rows=st.lists(st.tuples(numbers, texts, st.sampled_from("xyz")), min_size=1, max_size=30))
def test_features_match_the_twin(db, rows):
    register(db, rows, a=pa.float64(), b=pa.string(), y=pa.string())
    found = db.execute("MINE FEATURES PREDICTING y FROM t WITH BINS 3").fetchall()
    a, b, y = zip(*rows, strict=True)
    assert dict(found) == pytest.approx({"a": twin.mutual_information(a, y), "b": twin.mutual_information(b, y)})
    assert found[0][1] >= found[1][1]


@given(
    rows=st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=15, max_size=60), bins=st.integers(2, 5)
)
def test_features_bin_numbers_as_wide_baskets_do(db, rows, bins):
    register(db, rows, x=pa.int64(), y=pa.int64())

    def ranges(name, column):
        starts = [
            int(items[0].split("=")[1].lstrip("[").split(",")[0])
            for items, *_ in db.execute(
                f"MINE ITEMSETS OF {name}, 'k' AS k FROM t WITH SUPPORT COUNT 1 BINS {bins} HAVING len(items) = 1 AND 'k=k' NOT IN items"
            ).fetchall()
        ]
        return [max(start for start in starts if start <= value) for value in column]

    ((_, score),) = db.execute(f"MINE FEATURES PREDICTING VALUE y OF x FROM t WITH BINS {bins}").fetchall()
    assert score == pytest.approx(twin.mutual_information(*map(ranges, "xy", zip(*rows, strict=True))))


@given(st.lists(st.sampled_from([1, 1, 1, 2, 3, 20]), min_size=1, max_size=30), st.integers(2, 40))
def test_ranges_of_equal_frequency_match_the_twin(counts, bins):
    assert equal_frequency(np.array(counts), bins) == twin.range_starts(counts, bins)


@given(
    seed=st.integers(0, 999),
    bins=st.sampled_from([2, 3, 25]),
    few=st.sampled_from([0, 99]),
    long=st.sampled_from([1, 999]),
)
@settings(max_examples=20)
def test_partitions_of_many_sizes_match_the_twins(db, monkeypatch, seed, bins, few, long):
    monkeypatch.setattr(levels, "FEW_LEVELS", few)
    monkeypatch.setattr(levels, "ROWS_FOR_SELECTION", long)
    monkeypatch.setattr(segments, "LONG_SEGMENT", long)
    random = np.random.default_rng(seed)
    keys, y = np.repeat(np.arange(7), [1, 5, 5, 24, 24, 24, 121]), random.integers(0, 30, 204)
    a, b = np.where(y % 9, y + random.normal(size=204).round(), np.nan), random.normal(size=204) * (y < 9)
    db.register("t", pa.table({"k": keys, "a": a, "b": b, "y": y}))
    features = db.execute(f"MINE FEATURES PREDICTING VALUE y OF a, b FROM t PARTITION BY k WITH BINS {bins}").fetchall()
    outliers = db.execute("MINE OUTLIERS OF a, b FROM t PARTITION BY k USING MAD").fetchall()
    for key in range(7):
        own = [column[keys == key].tolist() for column in (a, b, y)]
        *cut, target = (twin.levels(column, bins) for column in own)
        expected = {name: twin.mutual_information(column, target) for name, column in zip("ab", cut, strict=True)}
        assert {name: score for k, name, score in features if k == key} == pytest.approx(expected)
        assert [row[4] for row in outliers if row[0] == key] == pytest.approx(twin.outlier_scores(own[:2]))


@given(rows=st.lists(st.tuples(texts, numbers, numbers), max_size=30))
def test_outliers_match_the_twin_in_each_partition(db, rows):
    register(db, rows, k=pa.string(), a=pa.float64(), b=pa.float64())
    whole = db.execute("MINE OUTLIERS FROM t USING MAD WITH THRESHOLD 1").fetchall()
    parted = db.execute("MINE OUTLIERS FROM t PARTITION BY k USING MAD WITH THRESHOLD 1").fetchall()
    assert len(whole) == len(parted) == len(rows)
    parts = [[[row for row in table if row[0] == key] for table in (rows, parted)] for key in {row[0] for row in rows}]
    for given_rows, found in [(rows, whole), *parts]:
        assert repr([row[:3] for row in found]) == repr(given_rows)
        assert [row[3] for row in found] == pytest.approx(twin.outlier_scores(list(zip(*given_rows, strict=True))[1:]))
        assert all(outlier is (score is not None and score > 1) for *_, score, outlier in found)


def test_outliers_among_huge_numbers(db):
    found = db.execute(
        "MINE OUTLIERS FROM (SELECT unnest([-1.7e308, 1.5e308, 1.6e308, 1.7e308, 1.4e308]) AS x) USING MAD"
    )
    assert [row[1] for row in found.fetchall()] == pytest.approx(twin.outlier_scores([[-17, 15, 16, 17, 14]]))


@pytest.mark.parametrize("statement", ["MINE OUTLIERS OF x", "MINE FEATURES PREDICTING y OF x"])
def test_during_and_sample(db, statement):
    db.execute(
        "CREATE TABLE t AS SELECT DATE '2024-01-01' + i::INT AS day, i * i % 17 AS x, i % 3 = 0 AS y FROM range(400) r(i)"
    )
    db.execute("CREATE CALENDAR early AS day(date) < 9")
    during = db.execute(f"{statement} FROM t DURING early").fetchall()
    assert during == db.execute(f"{statement} FROM t WHERE day(day) < 9").fetchall()
    sampled = db.execute(f"{statement} FROM t WITH SAMPLE 25%").fetchall()
    assert sampled == db.execute(f"{statement} FROM (FROM t ORDER BY day DESC) WITH SAMPLE 25%").fetchall()
    assert sampled != db.execute(f"{statement} FROM t").fetchall()
