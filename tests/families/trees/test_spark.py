"""Trees on Spark are the embedded ones."""

import pytest

import mql
from mql.families.classifiers.boosting import learning
from tests.families.trees.test_shards import ROWS, shrink
from tests.support.scale import little_capacity, outcome, plan_of


@pytest.mark.parametrize(
    "statement",
    [
        "MINE TREE OF a, b, c PREDICTING y > 4 FROM {} WITH DEPTH 2",
        "MINE TREE OF a, b PREDICTING y FROM {} PARTITION BY p WITH DEPTH 0 LEAVES LINEAR PRUNE NONE",
        "MINE MODEL OF a, b PREDICTING y FROM {} USING LINEAR",
        "EVALUATE (MINE TREE OF a, b, c PREDICTING y > 4 FROM {} WITH DEPTH 0 PRUNE NONE) WITH FOLDS 2",
    ],
)
def test_passes_on_spark_give_the_same_rows(db, twice, monkeypatch, statement):
    twice(ROWS, files=2)
    shrink(monkeypatch, 500)  # The executors do not see this, so no table that is pruned may be small enough for one.
    expected = outcome(db, statement.format("here"))
    with little_capacity(120_000):
        assert outcome(db, statement.format("there")) == expected


@pytest.mark.parametrize(
    "statement",
    [
        "MINE MODEL OF a, b, c PREDICTING y > 4 FROM {} WITH TREES 2 DEPTH 2",
        "EVALUATE (MINE TREE OF a PREDICTING y > 4 FROM {} WITH DEPTH 0 PRUNE NONE) WITH FOLDS 2 CLASS true CURVE ROC",
        "EVALUATE (MINE TREE OF a PREDICTING y FROM {} WITH DEPTH 1 PRUNE NONE) WITH FOLDS 2 IMPORTANCE",
    ],
)
def test_boosting_curves_and_importance_on_spark(db, twice, monkeypatch, statement):
    twice(ROWS, files=2)
    monkeypatch.setattr(learning, "SMALL_TABLE", 0)  # So that boosting makes a pass for each level.
    expected = outcome(db, statement.format("here"))
    with little_capacity(160_000 if "FOLDS" in statement else 60_000):
        assert outcome(db, statement.format("there")) == expected


def test_a_model_is_learnt_on_spark_and_used_here(db, twice):
    twice(ROWS, files=2)
    db.execute("CREATE MODEL m AS MINE TREE PREDICTING y OF a, b, c FROM there")
    assert db.execute("FROM m").fetchall() == db.execute("MINE TREE PREDICTING y OF a, b, c FROM here").fetchall()
    assert "on Spark" in plan_of(db, "MINE TREE PREDICTING y OF a FROM there WITH DEPTH 0")
    for refused in (
        "PREDICT (MINE TREE PREDICTING y OF a FROM there)",
        "MINE FEATURES PREDICTING y OF a FROM there",
    ):
        with pytest.raises(mql.Error, match="cannot run on Spark"):
            db.execute(refused)
