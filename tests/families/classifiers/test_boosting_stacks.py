"""Boosting many small sets at once gives what whole histograms give for each set alone."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mql
from mql.binder.workspace import Workspace
from mql.data.rows import Rows
from mql.data.types import BIGINT, Column
from mql.families.classifiers.boosting import learning
from mql.families.classifiers.boosting.coding import Coding, survey_sets
from mql.mining.supervised import stacks
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.schema import Attribute, Schema
from tests.support.scale import little_capacity, outcome

SIZES = st.lists(st.sampled_from([2, 5, 9, 40, 62, 63, 90, 400]), min_size=1, max_size=3)


def random_examples(seed, size, classes):
    random = np.random.default_rng(seed)
    spread = random.choice([np.nan, np.inf, -np.inf, 0], size, p=[0.1, 0.02, 0.02, 0.86]) + random.normal(size=size)
    mostly_zero = random.exponential(size=size) * random.choice([0.0, -0.0, 1], size)
    few = np.where(random.random(size) < random.choice([0.1, 1]), np.nan, random.integers(4, size=size))
    values = np.array([spread, random.integers(900, size=size), mostly_zero, few])
    targets = np.nan_to_num(spread + few, posinf=2, neginf=-2) + mostly_zero + random.normal(size=size)
    texts = pa.array([f"{at:03}" for at in range(900)])
    kinds = [("number", None), ("text", texts), ("date", None), ("text", texts[:4])]
    attributes = [Attribute(f"x{at}", kind, f"x{at}", known) for at, (kind, known) in enumerate(kinds)]
    if not classes:
        return Examples(Schema(attributes, None), values, targets)
    labels = Rows.of([Column("class", BIGINT)], [pa.array(range(classes))])
    return Examples(Schema(attributes, labels), values, (abs(targets) * 3 % classes).astype(np.int32))


@pytest.mark.parametrize("classes", [0, 1, 2, 10])
@given(st.integers(0, 999), SIZES, st.sampled_from([(None, None, 3), (None, 0.5, 6), (12, 1, 10)]), st.booleans())
@settings(max_examples=4)
def test_each_fold_gets_the_model_of_its_rows_alone(db, classes, seed, sizes, options, is_tight):
    learner, examples = learning.BoostingLearner(*options, seed), random_examples(seed, sum(sizes), classes)
    with Workspace(db._database, db._state) as site, mock.patch.multiple(learning, FEW_ROWS=0, MOST_ROUNDS=40):
        for _, stack in stacks.stacks(examples, np.array(sizes)):
            (others, held, _), job = stack.splits(5, 0), site.job
            asked = held.targets if classes else np.zeros(len(held.targets), int)
            with little_capacity(1 if is_tight else 1 << 30):
                models = learner.learn_stack(job, others)
                found = models.predict(job, held.values, held.bounds)
                reasons = models.contributions(job, held.values, held.bounds, asked)
                np.testing.assert_equal(models.predict(job, held.values, held.bounds), found)
            for at in range(seed % 2, len(others), 2):
                alone = learner.learn(job, TrainingSet.of(site, others.examples(at)))
                values, rows = held.examples(at).values, slice(*held.bounds[at : at + 2])
                expected = alone.predict(job, values)
                np.testing.assert_equal(found.outputs[rows], expected.outputs)
                np.testing.assert_equal(found.winners[rows] if classes else None, expected.winners)
                np.testing.assert_equal(reasons[rows], alone.contributions(job, values, asked[rows]))


def twin_thresholds(drawn, most):
    def quantiles(ordered, count):
        return {ordered[at * len(ordered) // (count + 1)] for at in range(1, count + 1)}

    values = sorted(set(drawn))
    tops = set(values) if len(values) <= most else quantiles(sorted(drawn), most - 1)
    tops |= quantiles(values, most - 1 - len(tops)) if len(values) > most else set()
    return [*sorted(tops - set(values[-1:])), np.inf]


@given(st.integers(0, 999), st.lists(st.integers(1, 900), min_size=1, max_size=4))
@settings(max_examples=10)
def test_thresholds_are_quantiles_of_the_distinct_rows(seed, sizes):
    examples, sizes = random_examples(seed, sum(sizes), 0), np.array(sizes)
    stack = stacks.Stack.of(examples.take(np.random.default_rng(seed).integers(len(examples), size=sum(sizes))), sizes)
    coding = Coding.of(stack.schema, survey_sets(stack), sizes, np.ones_like(sizes))
    for at, size in enumerate(sizes):
        own = stack.examples(at)
        drawn = dict(zip(own.targets, own.values[2], strict=True)).values()
        tops = coding.only(slice(at, at + 1)).columns[coding.attributes[at].tolist().index(2)]
        assert tops.tolist() == twin_thresholds(list(drawn), max(size // 8, 64))


PARTITIONS = """CREATE TABLE t AS SELECT (sqrt(i) // 4)::INT AS p, nullif(hash(i) % 99, 5) / 2 AS x,
    'c' || hash(i, 1) % (1 + p) AS c, x + hash(i, 2) % 9 AS v, 'k' || v // (50 - 8 * p) AS k FROM range(405) r(i)"""


@pytest.mark.parametrize("target", ["v", "k"])
def test_findings_and_rounds_are_those_of_each_partition_alone(db, monkeypatch, target):
    def found():
        text = f"MINE MODEL PREDICTING {target} OF x, c FROM t PARTITION BY p"
        steps = db.execute(f"EXPLAIN ANALYZE {text}").arrow().to_pylist()
        return outcome(db, text), [step["rows"] for step in steps if step["step"] == "boost"]

    db.execute(PARTITIONS)
    together = found()
    monkeypatch.setattr(stacks, "STACKED_ROWS", 0)
    monkeypatch.setattr(learning, "FEW_ROWS", 0)
    assert found() == together


def test_the_trees_of_each_partition_must_fit_but_not_those_of_all(db, monkeypatch):
    text = "MINE MODEL PREDICTING v OF x FROM t PARTITION BY p WITH DEPTH 1 TREES"
    db.execute(f"{PARTITIONS}; SET memory_limit = '256MB'")
    monkeypatch.setattr(learning, "_NODE_BYTES", 1 << 20)
    assert len(db.execute(f"{text} 30")) == 6
    with pytest.raises(mql.Error, match="memory_limit") as caught:
        db.execute(f"{text} 150")
    assert "fewer TREES" in caught.value.hint
