"""Boosting: against a slow twin, on any number of threads and in passes, and as SQL."""

import sqlite3
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.execution.dataset import MemoryDataset
from mql.families.classifiers.boosting import learning, rounds
from tests.support.scale import little_capacity, plan_of

MIXED = """CREATE TABLE t AS SELECT nullif(hash(i) % 13, 5) / 2 AS x, ['a', 'it''s', NULL][1 + i % 3] AS c,
    DATE '2026-01-01' + (i * 11 % 50)::INT AS day, coalesce(x, 9) + i % 3 + (hash(i, 1) % 100) / 50 AS v,
    v > 5 AS two, 'k' || (v // 4)::INT AS many FROM range(300) r(i)"""


def twin(x, y, trees, rate, depth):
    """Squared error, with every threshold tried on the rows themselves."""

    def worth(residuals):
        return residuals.sum() ** 2 / (len(residuals) + learning.PENALTY_FOR_VALUES)

    def grow(rows, residuals, depth):
        sides = [column[rows] <= value for column in x for value in np.unique(column[rows])[:-1]] if depth else []
        worths = [worth(residuals[rows[left]]) + worth(residuals[rows[~left]]) for left in sides]
        if max(worths, default=0) > worth(residuals[rows]):
            for side in (left := sides[np.argmax(worths)], ~left):
                grow(rows[side], residuals, depth - 1)
        else:
            scores[rows] += rate * residuals[rows].sum() / (len(rows) + learning.PENALTY_FOR_VALUES)

    scores = np.full(len(y), y.mean())
    for _ in range(trees):
        grow(np.arange(len(y)), y - scores, depth)
    return scores


@given(st.integers(0, 999))
@settings(max_examples=8)
def test_regression_equals_its_twin(db, seed):
    random = np.random.default_rng(seed)
    x, y = random.integers(9, size=(2, 40)), random.normal(size=40)
    db.register("t", pa.table({"a": x[0], "b": x[1], "y": y}))
    db.execute("CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING y FROM t WITH TREES 4 RATE 0.5 DEPTH 3")
    found = db.execute("SELECT prediction FROM (PREDICT FROM t USING m)").fetchall()
    assert np.ravel(found) == pytest.approx(twin(x, y, 4, 0.5, 3), abs=1e-5)


@pytest.mark.parametrize("target", ["v", "two", "many"])
def test_threads_passes_and_order_change_nothing(db, monkeypatch, target):
    def learnt(order):
        text = f"MINE MODEL PREDICTING {target} OF x, c, day FROM (FROM t ORDER BY {order}) WITH DEPTH 3"
        return db.execute(text).fetchall()

    def in_blocks(self, stage, work, working_bytes):
        (table,) = self.scan(stage, lambda _, block: block)
        return work(self._workspace.job, MemoryDataset(self._workspace, [table[:70], table[70:70], table[70:]]))

    db.execute(f"{MIXED}; SET threads = 3")
    monkeypatch.setattr(learning, "SMALL_TABLE", 0)
    monkeypatch.setattr(learning, "MOST_ROUNDS", 20)
    expected = learnt("v")
    assert expected[0][0] == "x"
    monkeypatch.setattr(rounds, "CODES_FOR_A_THREAD", 3 * len(db.execute("FROM t")))  # Too few to share rows out.
    assert learnt("x") == expected
    monkeypatch.setattr(rounds, "CODES_FOR_A_THREAD", 200)
    assert learnt("day") == expected
    monkeypatch.setattr(MemoryDataset, "run_passes", in_blocks)
    assert learnt("c") == expected


@pytest.mark.parametrize("target", ["v", "many"])
def test_shards_on_disk_give_the_same_model(db, folder, monkeypatch, target):
    text = f"MINE MODEL PREDICTING {target} OF x, c, day FROM t WITH TREES 3 DEPTH 2"
    db.execute(f"{MIXED.replace('range(300)', 'range(6000)')}; CREATE MODEL m AS {text}; COPY MODEL m TO 'whole.json'")
    monkeypatch.setattr(learning, "ROUNDS_AT_ONCE", 2)
    monkeypatch.setattr(learning, "in_memory", None)
    with little_capacity(100_000):
        assert "shards on disk" in plan_of(db, text)
        db.execute(f"CREATE OR REPLACE MODEL m AS {text}")
    db.execute("COPY MODEL m TO 'shards.json'")
    assert (folder / "shards.json").read_text("utf-8") == (folder / "whole.json").read_text("utf-8")


@pytest.mark.parametrize(("target", "of_class"), [("v", ""), ("two", "false"), ("many", "'k1'")])
def test_sql_gives_the_predictions(db, target, of_class):
    trees = 450 if target == "two" else 12
    db.execute(
        f"{MIXED}; CREATE MODEL m AS MINE MODEL PREDICTING {target} OF x, c, day FROM t WITH TREES {trees} DEPTH 2"
    )
    with closing(sqlite3.connect(":memory:")) as lite:
        db.execute("SELECT x, c, day::VARCHAR AS day FROM t").df().to_sql("t", lite)
        for column, option in [("prediction", ""), ("probability", f"WITH CLASS {of_class}")][: 1 + bool(of_class)]:
            ((sql,),) = db.execute(f"SHOW SQL FOR m {option}").fetchall()
            expected = [
                row[0] for row in db.execute(f"SELECT {column} FROM (PREDICT FROM t USING m {option})").fetchall()
            ]
            for engine in (db, lite):
                found = engine.execute(f"SELECT {sql} FROM t ORDER BY t.rowid").fetchall()
                assert [row[0] for row in found] == (
                    expected if column == "prediction" and of_class else pytest.approx(expected)
                )


def test_sql_of_three_classes_has_each_tree_once(db):
    db.execute("CREATE TABLE t AS SELECT i % 3 AS x, 'k' || x AS y FROM range(30) r(i)")
    db.execute("CREATE MODEL m AS MINE MODEL PREDICTING y FROM t WITH TREES 4 DEPTH 1")
    ((sql,),) = db.execute("SHOW SQL FOR m").fetchall()
    assert sql.count("CASE") == 3 * 4 + 1
    with closing(sqlite3.connect(":memory:")) as lite:
        db.execute("FROM t").df().to_sql("t", lite)
        for engine in (db, lite):
            assert engine.execute(f"SELECT count(*) FROM t WHERE y = {sql}").fetchall() == [(30,)]


def test_reasons_add_up_to_the_score_less_a_constant(db):
    db.execute(f"{MIXED}; CREATE MODEL m AS MINE MODEL PREDICTING v OF x, c, day FROM t")
    rest = "prediction - list_sum([r.contribution FOR r IN reasons])"
    assert db.execute(f"SELECT stddev({rest}) FROM (PREDICT FROM t USING m WITH REASONS 3)").fetchall()[0][0] < 1e-9


def test_real_categories_are_used_and_random_ones_are_not(db):
    db.execute(
        "CREATE TABLE t AS SELECT 'z' || i % 300 AS zip, 'n' || hash(i) % 200 AS noise, hash(i % 300) % 2 = 0 AS y "
        "FROM range(6000) r(i); CREATE MODEL m AS MINE MODEL PREDICTING y FROM t"
    )
    assert db.execute("SELECT accuracy FROM (EVALUATE FROM t USING m)").fetchall() == [(1,)]
    assert dict(db.execute("MINE MODEL PREDICTING y FROM t").fetchall())["noise"] < 0.01


def test_a_rare_class_is_learnt_whichever_rows_are_held_out(db):
    random = np.random.default_rng(2)
    a, b, c = random.normal(size=(3, 6000))
    db.register("t", pa.table({"a": a, "b": b, "c": c, "y": random.random(6000) < 0.005 * np.exp(a)}))
    for seed in range(3):
        steps = db.execute(f"EXPLAIN ANALYZE MINE MODEL PREDICTING y FROM t WITH SEED {seed}").arrow().to_pylist()
        assert next(step["rows"] for step in steps if step["step"] == "boost") >= 10


def test_nine_rows_are_enough(db):
    db.execute("CREATE TABLE t AS SELECT i / 2 AS x, i > 5 AS y FROM range(9) r(i)")
    db.execute("CREATE MODEL m AS MINE MODEL PREDICTING y FROM t")
    assert db.execute("SELECT accuracy FROM (EVALUATE FROM t USING m)").fetchall() == [(1,)]
    with pytest.raises(mql.Error, match="TREES applies only to BOOSTING"):
        db.execute("MINE MODEL PREDICTING y FROM t USING LINEAR WITH TREES 3")
