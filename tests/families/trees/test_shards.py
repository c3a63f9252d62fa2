"""Trees, PREDICT and EVALUATE give in shards what they give in memory."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mql
from mql.families.trees import learning, rows
from mql.families.trees import operator as mine
from mql.mining import supervised
from mql.mining.supervised.folds import Folds, home_blocks
from mql.mining.supervised.sums import ExactSums
from tests.support.scale import little_capacity, outcome, plan_of

ROWS = """
SELECT *, if(i % 97 = 0, NULL, if(a > 4000, 3, 0) + (c < 'c3')::INT + coalesce(b, 0) / 9 + hash(i, 4) % 100 / 40) AS y FROM (
    SELECT i, nullif(hash(i, 1) % 9000, 7) / 1 AS a, nullif(hash(i, 2) % 9, 0)::INT AS b, 'c' || nullif(hash(i, 3) % 20, 0) AS c,
        CASE WHEN i % 3 > 0 THEN 'most' WHEN i % 7 > 0 THEN 'p' || i % 4 END AS p
    FROM range(3000) r(i))
ORDER BY a"""
STATEMENTS = [
    "MINE TREE OF a, b, c PREDICTING y > 4 FROM t",
    "MINE TREE OF a, b, c PREDICTING y FROM t",
    "MINE TREE OF a, b, c PREDICTING y FROM t WITH PRUNE NONE DEPTH 2",
    "MINE TREE OF a, b, c PREDICTING y FROM t WITH LEAVES LINEAR MINLEAF 40",
    "MINE TREE OF a, b, c PREDICTING CLASS round(y) FROM t WITH CRITERION ENTROPY PRUNE NONE",
    "MINE TREE OF a, b, c PREDICTING y + 3000 / (1 + hash(i, 5) % 3000) FROM t",
    "MINE TREE OF a, b, c PREDICTING y > 4 AND i % 17 = 0 FROM t",
    "MINE TREE OF b > 4 AS high PREDICTING y > 4 FROM t",
    "MINE TREE OF a, b, c PREDICTING y FROM t PARTITION BY p WITH DEPTH 4",
    "MINE TREE OF a, c PREDICTING CLASS round(y) FROM t PARTITION BY c < 'c3' AS low WITH DEPTH 3",
    "MINE TREE OF a, b, c PREDICTING y > 4 FROM t WITH SAMPLE 50% DEPTH 4",
    "EVALUATE (MINE TREE OF a, b, c PREDICTING y > 4 FROM t WITH DEPTH 4) WITH FOLDS 3",
    "EVALUATE (MINE TREE OF a, b PREDICTING y FROM t PARTITION BY p WITH DEPTH 3 PRUNE NONE) WITH FOLDS 2",
]


def shrink(monkeypatch, large_table):
    """Let a small table take the ways of a large one."""
    monkeypatch.setattr(mine, "SMALL_NODE", 250)
    monkeypatch.setattr(supervised.stacks, "STACKED_ROWS", 250)
    monkeypatch.setattr(rows, "LEVELS_BETWEEN_PLACES", 2)
    for module in (supervised.folds, learning):
        monkeypatch.setattr(module, "LARGE_TABLE", large_table)


@pytest.fixture
def table(db):
    db.execute(f"CREATE TABLE t AS {ROWS}")


@pytest.mark.parametrize(("statement", "large_table"), [*((one, 500) for one in STATEMENTS), (STATEMENTS[1], 10**5)])
def test_shards_give_the_same_tree(db, table, monkeypatch, statement, large_table):
    shrink(monkeypatch, large_table)
    expected = outcome(db, statement)
    with little_capacity(60_000):
        assert outcome(db, statement) == expected


def test_shards_store_the_same_model_and_show_the_same_root(db, table, monkeypatch):
    shrink(monkeypatch, 500)
    monkeypatch.setattr(learning, "EXACT_VALUES", 100)
    monkeypatch.setattr(learning, "SAMPLE_ROWS", 300)
    db.execute("INSERT INTO t SELECT t.* FROM t, range(40) WHERE i = 5")

    def learnt():
        db.execute(f"CREATE OR REPLACE MODEL m AS {STATEMENTS[1]}")
        return outcome(db, "PREDICT FROM t USING m"), plan_of(db, STATEMENTS[1]).split("\n")

    predicted, plan = learnt()
    with little_capacity(60_000):
        in_shards, (reading, *rest) = learnt()
    assert (in_shards, rest) == (predicted, plan[1:])
    assert reading.endswith("shards on disk")


def test_partitions_in_shards_follow_a_collation(db):
    keys = "['a', 'A', 'b', NULL][i % 4 + 1] COLLATE nocase AS k"
    db.execute(f"CREATE TABLE t AS SELECT {keys}, i % 7 AS x, x > 3 AS y FROM range(4000) r(i)")
    with little_capacity(60_000):
        found = db.execute(
            "SELECT lower(k), lhs_count FROM (MINE TREE PREDICTING y FROM t PARTITION BY k WITH DEPTH 0)"
        )
    assert found.fetchall() == [("a", 2000), ("b", 1000), (None, 1000)]


@pytest.mark.parametrize(
    "learner", ["TREE PREDICTING y", "MODEL PREDICTING y > 4 USING NAIVE BAYES", "TREE PREDICTING CLASS round(y)"]
)
@pytest.mark.parametrize("clause", ["", "PARTITION BY p", "WHERE i < 0"])
def test_a_stored_model_is_scored_in_shards(db, table, learner, clause):
    db.execute(f"CREATE MODEL m AS MINE {learner} OF a, b, c FROM t WHERE c > 'c2' AND y < 6")
    expected = outcome(db, statement := f"EVALUATE FROM t {clause} USING m")
    with little_capacity(40_000):
        assert outcome(db, statement) == expected


def test_a_tight_limit_holds_the_rows_but_not_every_result(tmp_path):
    with mql.connect(tmp_path / "db.duckdb") as db:
        db.execute(
            "CREATE TABLE t AS SELECT i / 1 AS x, hash(i) / 1 AS noise, i % 3 AS p, p > 0 AS y FROM range(2000000) r(i)"
        )
        db.execute("SET memory_limit = '50MB'; CREATE MODEL m AS MINE TREE PREDICTING y FROM t")
        assert db.execute("SELECT condition, count FROM m").fetchall() == [("p <= 0", 666_667), ("p > 0", 1_333_333)]
        assert db.execute("SELECT count, accuracy, auc FROM (EVALUATE FROM t USING m)").fetchall() == [(2e6, 1, 1)]
        assert len(db.execute("PREDICT FROM t USING m HAVING x < 9 ORDER BY noise")) == 9
        with pytest.raises(mql.Error, match="memory_limit") as refusal:
            db.execute("PREDICT FROM t USING m")
        assert "CREATE TABLE" in refusal.value.hint
        with pytest.raises(mql.Error, match="needs at least"):
            db.execute("MINE FEATURES PREDICTING y FROM t")
        with pytest.raises(mql.Error, match="more leaves than fit"):
            db.execute("MINE TREE PREDICTING noise OF x, hash(x) / 1 AS h FROM t WITH PRUNE NONE")


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=4), st.integers(2, 5), st.integers(1, 9), st.integers(1, 6))
def test_equal_rows_get_the_same_folds_whatever_the_shards(copies, number, parts, count):
    hashes = np.repeat(np.arange(len(copies), dtype=np.uint64) << np.uint64(40), copies)
    hashes, folds = np.random.default_rng(parts).permutation(hashes), Folds(number, len(hashes))
    moved, absent = map(np.concatenate, zip(*map(folds.spread, np.array_split(hashes, parts)), strict=True))
    found, homes = np.empty(len(hashes), int), home_blocks(moved, count)
    for home in range(count):
        found[homes == home] = folds.of_rows(moved[homes == home], absent[homes == home])
    assert sorted(zip(hashes, found, strict=True)) == sorted(zip(hashes, folds.of_rows(hashes), strict=True))


def test_the_copies_of_one_row_do_not_all_go_to_one_shard():
    moved, _ = Folds(5, 100_000).spread(np.zeros(100_000, np.uint64))
    assert np.bincount(home_blocks(moved, 10)).max() < 15_000


@pytest.mark.parametrize("copies", [5, 100, 1000])
def test_equal_rows_fall_into_folds_as_by_chance(copies):
    hashes = np.repeat(np.random.default_rng(0).integers(2**63, size=500, dtype=np.uint64), copies)
    folds = Folds.of(5, len(hashes), lambda: np.array([hashes, 0 * hashes])).of_rows(hashes).reshape(500, copies)
    shares = (folds[..., None] == np.arange(5)).sum(axis=1)
    assert shares.var() == pytest.approx(copies * 0.2 * 0.8, rel=0.15)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False)))
def test_sums_are_exact(numbers):
    exact = list(map(Fraction, numbers))
    assert ExactSums.of(np.array(numbers)) == (len(exact), sum(exact), sum(one * one for one in exact))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", ["", "WITH LEAVES LINEAR"])
def test_huge_targets_are_scored_without_overflow(db, monkeypatch, options):
    shrink(monkeypatch, 500)
    db.execute("CREATE TABLE t AS SELECT i / 1 AS x, (i - 300) * 5e305 AS y FROM range(600) r(i)")
    ((_, rmse, mae, r2),) = db.execute(f"EVALUATE (MINE TREE PREDICTING y FROM t {options})").fetchall()
    assert mae <= rmse < math.inf
    assert r2 > 0.99
