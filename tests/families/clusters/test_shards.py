"""Clusters of rows that do not fit, against the same in memory; and the sums and samples that make them equal."""

from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.execution.dataset import Dataset
from mql.families.clusters import kmeans as kmeans_passes
from mql.families.clusters import passes
from mql.kernels.clusters import lloyd
from mql.kernels.clusters.sampling import PrioritySample, hashes_of
from mql.kernels.sums import Sums
from tests.families.clusters import twin
from tests.families.clusters.test_clusters import blobs, error, mine
from tests.support.scale import little_capacity, outcome, plan_of

# Four blobs, with repeated and incomplete rows. There are two large partitions, many small ones, and one of gaps alone.
ROWS = """
SELECT CASE WHEN i % 10 < 8 THEN 'p' || i % 3 % 2 WHEN i % 170 > 8 THEN 'q' || i % 170 // 10 WHEN i > 9 THEN 'gaps' END AS p,
    if(p = 'gaps', NULL, 1e6 + i // 7 % 2 * 5 + hash(i) % 300 / 299) AS x, (i // 3 % 2 * 900 + hash(i, 1) % 30 * 7)::DOUBLE AS y
FROM range(12000) r(i)"""


@pytest.fixture
def points(db, monkeypatch):
    monkeypatch.setattr(kmeans_passes, "MOST_HELD", 700)
    db.execute(f"CREATE TABLE t AS {ROWS}")
    return db


@given(st.lists(st.floats(-1e280, 1e280), min_size=1, max_size=20), st.integers(0, 20), st.randoms())
def test_sums_are_exact_and_the_same_in_any_order(values, cut, random):
    def summed(part):
        return Sums.of(np.array(part).reshape(-1, 1), np.zeros(len(part), np.int32), 1)

    shuffled = random.sample(values, len(values))
    merged = summed(shuffled[:cut]).merged(summed(shuffled[cut:]))
    assert merged.cells.tolist() == summed(values).cells.tolist()
    mean = merged.over(np.array([len(values)])).item()
    assert mean == pytest.approx(twin.exact_mean(values), rel=2**-52, abs=max(map(abs, values)) * 2**-84)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=3), st.integers(1, 12), st.integers(0, 9))
def test_merged_samples_equal_the_twin(rows, size, seed):
    raw = np.array(rows, float)
    hashes, importances = hashes_of(raw, seed), 1 + raw[:, 0]
    parts = (PrioritySample.of(size, raw[at::3], hashes[at::3], importances[at::3]) for at in range(3))
    sample = reduce(PrioritySample.merged, parts)
    expected = twin.priority_sample(rows, importances / hashes, size + 1)
    assert list(zip(map(tuple, sample.points), sample.counts, strict=True)) == expected


@pytest.mark.parametrize(
    "clauses",
    ["WITH K 6", "", "WITH K 3 SCALE NONE PARTITION BY p", "USING BIRCH WITH MAXCLUSTERS 40 PARTITION BY p"],
)
def test_shards_give_the_rows_and_notes_of_memory(points, clauses):
    statement = f"MINE CLUSTERS OF x, y FROM t {clauses}"
    expected = outcome(points, statement)
    with little_capacity(150_000):
        assert outcome(points, statement) == expected
        assert "shards on disk" in plan_of(points, statement)


def test_a_sample_hangs_on_no_order_thread_or_bound(points, monkeypatch):
    expected = outcome(points, "MINE CLUSTERS OF x, y FROM t WITH K 9")
    monkeypatch.setattr(lloyd, "USE_BOUNDS", False)
    monkeypatch.setattr(lloyd, "MOST_VALUES_TILED", 0)
    monkeypatch.setattr(passes, "ROWS_PER_TASK", 999)
    assert outcome(points, "SET threads = 1; MINE CLUSTERS OF x, y FROM (FROM t ORDER BY y) WITH K 9") == expected


def test_a_sample_misses_neither_a_remote_point_nor_a_repeated_one(db, monkeypatch):
    rows = [*blobs(0, 30_000, side=3)[0], *[[0.4, 0.4]] * 9000, [500.0, 0.0], [501.0, 0.0]]
    whole = mine(db, rows, "WITH K 11 SCALE NONE")
    monkeypatch.setattr(kmeans_passes, "MOST_HELD", 2000)
    sampled = mine(db, rows, "WITH K 11 SCALE NONE")
    assert sampled[-1] == (11, 2, 0.5, 500.5, 0.0)
    assert error(sampled) == pytest.approx(error(whole), rel=1e-3)


def test_equal_rows_have_their_own_value_for_a_centre(db, monkeypatch):
    monkeypatch.setattr(kmeans_passes, "MOST_HELD", 10)
    rows = mine(db, [[0.1, 0.0]] * 700 + [[0.7, 0.3]] * 300, "WITH K 3")
    assert rows == [(1, 700, 0.0, 0.1, 0.0), (2, 300, 0.0, 0.7, 0.3)]


def test_a_model_is_made_drawn_and_used_in_shards(points):
    uses = ["FROM m", "EVALUATE FROM t USING m", "EVALUATE FROM t USING m PARTITION BY p"]
    points.execute("CREATE MODEL m AS MINE CLUSTERS OF x, y FROM t WITH K 4")
    expected = [outcome(points, use) for use in uses]
    with little_capacity(150_000):
        points.execute("CREATE OR REPLACE MODEL m AS MINE CLUSTERS OF x, y FROM t WITH K 4")
        assert [outcome(points, use) for use in uses] == expected
        drawn = points.execute("MINE CLUSTERS OF x, y FROM t WITH K 4")
    rows = drawn.fetchall()
    assert expected[1][1][0][:2] == (sum(row[1] for row in rows), pytest.approx(error(rows)))
    chart_data = drawn.rows.chart_data
    assert (abs(chart_data.members - np.array(rows)[chart_data.labels, 3:]).max(axis=0) < [1, 150]).all()


def test_a_tight_limit_is_enough(db):
    db.execute("SET memory_limit = '30MB'; CREATE VIEW v AS SELECT range % 2 * 9 + sin(range) AS x FROM range(2000000)")
    db.execute("CREATE MODEL m AS MINE CLUSTERS FROM v WITH K 2")
    assert db.execute("SELECT count FROM m").fetchall() == [(1_000_000,)] * 2
    assert db.execute("SELECT sum(cluster) FROM (PREDICT FROM v USING m)").fetchall() == [(3_000_000,)]
    with pytest.raises(mql.Error, match=r"^a value is beyond"):
        db.execute("FROM (PREDICT FROM (SELECT 1e200 AS x) USING m)")
    with pytest.raises(mql.Error, match="at most 20,000 rows"):
        db.execute("MINE CLUSTERS OF sin(range) FROM range(1_000_000_000_000) USING HIERARCHICAL")


def test_small_partitions_that_fit_together_give_the_rows_of_memory(db, monkeypatch):
    db.execute("CREATE TABLE t AS SELECT range % 20 AS p, sin(range) AS x FROM range(200)")
    statement = "MINE CLUSTERS OF x FROM t PARTITION BY p WITH K 2"
    expected = outcome(db, statement)
    monkeypatch.setattr(Dataset, "can_coalesce", lambda *_: True)
    with little_capacity(4000):
        assert outcome(db, statement) == expected
        assert "shards on disk" in plan_of(db, statement)
