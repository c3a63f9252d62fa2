"""Thresholds, curves, importance, reasons and out-of-fold predictions, against slow and obvious versions."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.mining.reasons import reasons_of
from mql.mining.supervised import curves, importance, stacks
from tests.support.scale import little_capacity, outcome, plan_of

ROWS = """
CREATE TABLE t AS
SELECT *, if(i % 41 = 0, NULL, coalesce(a, 0) + 3 * (c = 'c1')::INT + hash(i, 4) % 6) AS v, v > 7 AS y,
    ['low', 'mid', 'top'][1 + (v > 5)::INT + (v > 9 AND p = 0)::INT] AS k
FROM (SELECT i, nullif(hash(i, 1) % 9, 0)::INT AS a, 'c' || hash(i, 2) % 3 AS c, hash(i, 3) % 2 AS noise, i % 2 AS p
    FROM range(600) r(i))"""
TREE = "MINE TREE OF a, c, noise PREDICTING {} FROM t WITH DEPTH 3 PRUNE NONE"


@pytest.fixture(scope="module")
def db():
    with mql.connect() as interpreter:
        interpreter.execute(ROWS)
        for target in "yvk":
            interpreter.execute(f"CREATE MODEL of_{target} AS {TREE.format(target)}")
        yield interpreter


def columns(db, statement):
    return [np.array(column) for column in zip(*db.execute(statement).fetchall(), strict=True)]


# What stands before WITH, for a stored model and for folds.
WAYS = pytest.mark.parametrize("way", ["FROM t USING of_{}", f"({TREE})"], ids=["stored", "folds"])


@WAYS
@pytest.mark.parametrize(
    ("target", "sought", "threshold"), [("y", "true", 0.2), ("y", "false", 1), ("y", "true", 0), ("k", "'mid'", None)]
)
def test_precision_and_recall_are_those_of_the_predictions(db, way, target, sought, threshold):
    asked = f"{way.format(target)} WITH CLASS {sought} {'' if threshold is None else f'THRESHOLD {threshold}'}"
    actual, said, right, probability = columns(
        db,
        f"SELECT {target} = {sought}, prediction = {sought}, prediction = {target}, probability "
        f"FROM (PREDICT {asked}) WHERE {target} IS NOT NULL",
    )
    assert threshold is None or (said == (probability >= threshold)).all()
    hits = (actual & said).sum()
    expected = right.mean(), hits / said.sum(), hits / actual.sum(), 2 * hits / (said.sum() + actual.sum())
    assert db.execute(f'SELECT accuracy, "precision", recall, f1 FROM (EVALUATE {asked})').fetchall() == [
        pytest.approx(expected)
    ]


@WAYS
@pytest.mark.parametrize(("target", "sought"), [("y", "false"), ("k", "'mid'")])
def test_the_curves_are_those_of_the_predictions(db, way, target, sought):
    asked = f"{way.format(target)} WITH CLASS {sought}"
    is_hit, scores = columns(
        db, f"SELECT {target} = {sought}, probability FROM (PREDICT {asked}) WHERE {target} IS NOT NULL"
    )
    levels = sorted(set(scores), reverse=True)
    roc = [(level, (scores[~is_hit] >= level).mean(), (scores[is_hit] >= level).mean()) for level in levels]
    assert np.allclose(db.execute(f"EVALUATE {asked} CURVE ROC").fetchall(), roc)

    # Each row is cut in ten, and is worth the mean of those that tie with it.
    worth = np.repeat([is_hit[scores == score].mean() / 10 for score in sorted(scores, reverse=True)], 10)
    hits, deciles = worth.reshape(10, -1).sum(axis=1), np.arange(1, 11)
    gain = hits.cumsum() / is_hit.sum()
    expected = [deciles, np.full(10, len(scores) / 10), hits, gain, gain / (deciles / 10)]
    assert np.allclose(columns(db, f"EVALUATE {asked} CURVE GAINS"), expected)

    found = db.execute(f"EVALUATE {asked} CURVE CALIBRATION").fetchall()
    assert [row[:2] for row in found] == [(at / 10, (at + 1) / 10) for at in range(10)]
    for low, high, count, *means in found:
        inside = (scores >= low) & ((scores < high) | (high == 1))
        assert count == inside.sum()
        assert means == (pytest.approx([scores[inside].mean(), is_hit[inside].mean()]) if count else [None, None])


@pytest.mark.parametrize(
    "learner",
    [
        TREE.format("y"),
        TREE.format("k") + " PARTITION BY p",
        "MINE MODEL OF a, c PREDICTING k FROM t PARTITION BY p USING NAIVE BAYES",
        "MINE MODEL OF a, c PREDICTING v FROM t USING NEAREST NEIGHBORS",
    ],
)
def test_out_of_fold_predictions_are_those_that_are_scored(db, learner):
    asked, target = f"({learner}) WITH FOLDS 3 SEED 2", learner.split("PREDICTING ")[1][0]
    found = db.execute(f"SELECT i, prediction IS NOT NULL FROM (PREDICT {asked})").fetchall()
    assert found == [(i, True) for i in range(600)]
    name, score = ("mae", "abs(prediction - v)") if target == "v" else ("accuracy", f"(prediction = {target})::INT")
    grouped = "GROUP BY p ORDER BY p" if "PARTITION" in learner else ""
    assert np.allclose(
        columns(db, f"SELECT avg({score}) FROM (PREDICT {asked}) {grouped}"),
        columns(db, f"SELECT {name} FROM (EVALUATE {asked})"),
        rtol=1e-12,
    )


@pytest.mark.parametrize(
    "form", ["CLASS 'mid'", "CLASS 'low' CURVE ROC", "CLASS 'mid' CURVE CALIBRATION", "IMPORTANCE"]
)
@WAYS
def test_a_partition_is_evaluated_as_if_alone(db, way, form):
    """The second partition lacks the class `top`."""

    def rows(clause):
        return db.execute(f"EVALUATE {way.format('k').replace('FROM t', f'FROM t {clause}')} WITH {form}").fetchall()

    first, second = ([row[1:] for row in rows("PARTITION BY p") if row[0] == p] for p in (0, 1))
    assert first == rows("WHERE p = 0")
    # Alone it has two classes, and so an AUC.
    if "CURVE" in form or "USING" in way:
        assert second == rows("WHERE p = 1")


def test_a_class_that_a_partition_lacks_is_never_likely(db):
    asked = f"({TREE.format('k')} PARTITION BY p) WITH CLASS 'top'"
    found = db.execute(f"SELECT DISTINCT probability, reasons FROM (PREDICT {asked} REASONS 1) WHERE p = 1")
    assert found.fetchall() == [(0, [])]
    assert db.execute(f"SELECT recall FROM (EVALUATE {asked}) WHERE p = 1").fetchall() == [(None,)]


@WAYS
@pytest.mark.parametrize("target", "yvk")
def test_importance_ranks_the_columns_in_any_order_of_rows(db, way, target):
    statement = f"EVALUATE {way.format(target)} WITH IMPORTANCE"
    found = db.execute(statement).fetchall()
    assert [name for name, _ in found] == ["a", "c", "noise"]
    assert abs(found[-1][1]) < 0.02 < found[1][1]
    assert db.execute(statement.replace("FROM t", "FROM (FROM t ORDER BY hash(i))")).fetchall() == found


def test_a_column_that_decides_alone_loses_all_above_chance(db):
    db.execute("CREATE MODEL exact AS MINE TREE PREDICTING p OF p + 0 AS copy, a FROM t")
    assert db.execute("EVALUATE FROM t USING exact WITH IMPORTANCE").fetchall() == [
        ("copy", pytest.approx(0.5, abs=0.03)),
        ("a", 0),
    ]


@WAYS
@pytest.mark.parametrize("clause", ["", "PARTITION BY p"])
@pytest.mark.parametrize("form", ["CLASS true CURVE GAINS", "CLASS true CURVE CALIBRATION", "IMPORTANCE"])
def test_shards_give_the_same_rows(db, monkeypatch, way, clause, form):
    monkeypatch.setattr(importance, "MOST_ROWS", 150)
    monkeypatch.setattr(stacks, "STACKED_ROWS", 150)
    asked = way.format("y").replace("FROM t", f"FROM t {clause}").replace("DEPTH 3", "DEPTH 1")
    statement = f"EVALUATE {asked} WITH {form} {'' if 'USING' in way else 'FOLDS 2'}"
    expected = outcome(db, statement)
    with little_capacity(20_000):
        assert outcome(db, statement) == expected
        assert "USING" in way or "shards" in plan_of(db, statement)


def test_a_ranking_that_does_not_fit_is_refused(db, monkeypatch):
    monkeypatch.setattr(curves, "BYTES_A_LEVEL", 2**60)
    with pytest.raises(mql.Error, match="SAMPLE"):
        db.execute(f"EVALUATE ({TREE.format('y')}) WITH CLASS true CURVE ROC")


@settings(max_examples=30)
@given(st.lists(st.lists(st.sampled_from([0, 1, -1, 2.5, -3, np.nan]), min_size=3, max_size=3)), st.integers(1, 4))
def test_reasons_are_the_largest_contributions(rows, most):
    def largest(row):
        listed = [{"feature": name, "contribution": one} for name, one in zip("abc", row, strict=True) if abs(one) > 0]
        return sorted(listed, key=lambda reason: -abs(reason["contribution"]))[:most]

    assert reasons_of("abc", np.array(rows, float).reshape(-1, 3), most).to_pylist() == list(map(largest, rows))


@pytest.mark.parametrize(
    ("learner", "option", "score", "base"),
    [
        (TREE.format("k"), "CLASS 'mid'", "probability", "(k = 'mid')::INT"),
        (TREE.format("v") + " LEAVES LINEAR", "", "prediction", "v"),
    ],
)
def test_a_tree_s_reasons_add_up_to_its_score(db, learner, option, score, base):
    db.execute(f"CREATE OR REPLACE MODEL m AS {learner}")
    statement = f"PREDICT FROM t USING m WITH {option} REASONS 9"
    added = f"coalesce(list_sum([r.contribution FOR r IN reasons]), 0) + (SELECT avg({base}) FROM t)"
    assert np.allclose(*columns(db, f"SELECT {added}, {score} FROM ({statement})"))
    assert db.execute(statement).fetchall() == db.execute(f"FROM ({statement})").fetchall()


def test_sqlite_computes_a_tree_s_probability(db):
    ((sql,),) = db.execute("SHOW SQL FOR of_k WITH CLASS 'mid'").fetchall()
    expected = db.execute("SELECT probability FROM (PREDICT FROM t USING of_k WITH CLASS 'mid')").fetchall()
    assert db.execute(f"SELECT {sql} FROM t").fetchall() == expected
    with closing(sqlite3.connect(":memory:")) as lite:
        db.execute("FROM t").df().to_sql("t", lite)
        assert np.allclose(lite.execute(f"SELECT {sql} FROM t").fetchall(), expected)


@pytest.mark.parametrize("method", ["KMEANS", "HIERARCHICAL"])
def test_rows_get_the_clusters_of_a_stored_model(db, method):
    clusters = f"MINE CLUSTERS OF a, v FROM t WHERE i < 90 USING {method} WITH K 3"
    db.execute(f"CREATE OR REPLACE MODEL m AS {clusters}")
    expected = db.execute("PREDICT FROM t WHERE i < 90 USING m").fetchall()
    assert db.execute(f"PREDICT ({clusters})").fetchall() == expected
    assert db.execute(f"FROM (PREDICT ({clusters}))").fetchall() == expected


def test_the_picture_of_many_predicted_values_is_the_same_in_any_order_of_rows(db):
    db.execute("CREATE TABLE many AS SELECT i % 97 AS x, x + hash(i) % 9 AS y FROM range(4000) r(i)")
    db.execute("CREATE MODEL line AS MINE MODEL PREDICTING y OF x FROM many USING LINEAR")
    one, other = (
        db.execute(f"EVALUATE FROM (FROM many ORDER BY y {way}) USING line").picture() for way in ("ASC", "DESC")
    )
    assert one.spec() == other.spec()
