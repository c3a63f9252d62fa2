"""Linear models that are learnt together are, to the last digit, those that are learnt alone."""

import numpy as np
import pyarrow as pa
import pytest

import mql
from mql.families.classifiers.linear import design, fitting
from mql.families.classifiers.linear.operator import MineLinear
from mql.mining.supervised import stacks
from mql.mining.supervised.examples import TrainingSet
from tests.support.scale import little_capacity, outcome

TARGETS = ["VALUE y * pow(10, shop)", "y > 0.5", "CLASS least(abs(y) // 0.9, 3)::INT", "a > 0"]


def shops(seed):
    """They differ in size and in categories, and some have constant, collinear or wholly missing columns."""
    random = np.random.default_rng(seed)
    shop = np.arange(24).repeat(random.choice([1, 2, 5, 6, 7, 40, 50, 60, 300], 24))
    size = len(shop)
    a, b, c = random.normal(size=size), random.integers(3, size=size), random.integers(1 + shop % 11)
    odd = np.where(random.random(size) < 0.1, random.choice([np.nan, np.inf, -np.inf], size), random.random(size))
    return pa.table(
        {
            "shop": shop,
            "a": a,
            "b": np.select([shop % 5 == 0, shop % 5 == 1], [2 * a, 7], b),
            "c": pa.array([f"c{code + shop[at] % 3}" for at, code in enumerate(c)], mask=(shop % 7 == 3) | (a > 1.5)),
            "day": pa.array(random.integers(99, size=size, dtype=np.int32), pa.date32()),
            "odd": np.where(shop % 4 == 2, np.nan, odd),
            "y": a / 2 + (c == 1) + random.normal(size=size),
        }
    )


@pytest.mark.parametrize(("seed", "target"), list(enumerate(TARGETS)))
def test_partitions_have_the_coefficients_and_notes_that_they_have_alone(db, monkeypatch, seed, target):
    db.register("t", shops(seed))
    statement = f"MINE MODEL PREDICTING {target} OF a, b, c, day, odd FROM t PARTITION BY shop USING LINEAR"
    together = outcome(db, statement)
    assert together[2]
    with little_capacity(100_000):
        assert outcome(db, statement) == together
    monkeypatch.setattr(stacks, "STACKED_ROWS", 0)
    assert outcome(db, statement) == together


@pytest.mark.parametrize(("target", "sample"), [*((target, 10**6) for target in TARGETS[::2]), ("y > 0.5", 50)])
def test_a_stack_of_folds_predicts_as_each_does_alone(db, monkeypatch, target, sample):
    compared, found = [], MineLinear.found

    def compare(operator):
        site, (partitions, examples) = operator.context.workspace, operator.input.read()
        for _, stack in stacks.stacks(examples, np.diff(partitions.bounds)):
            if not len(large := np.flatnonzero(stack.sizes >= 5)):
                continue
            others, held, _ = stack.only(large).splits(5, 0)
            together = site.job.run("learning", lambda others=others: operator.stack_learner()(site.job, others))
            classes = held.targets if stack.class_count else np.zeros(len(held.targets), int)
            outputs, winners, _ = together.predict(site.job, held.values, held.bounds)
            shares = together.contributions(site.job, held.values, held.bounds, classes)
            for at in range(0, len(others), 3):
                rows, values = slice(*held.bounds[at : at + 2]), held.examples(at).values
                alone = operator.fold_learner()(site.job, TrainingSet.of(site, others.examples(at)))
                wanted = alone.predict(site.job, values)
                np.testing.assert_array_equal(outputs[rows], wanted.outputs)
                np.testing.assert_array_equal(None if winners is None else winners[rows], wanted.winners)
                np.testing.assert_array_equal(shares[rows], alone.contributions(site.job, values, classes[rows]))
                compared.append(at)
        return found(operator)

    monkeypatch.setattr(design, "SAMPLE_ROWS", sample)
    monkeypatch.setattr(MineLinear, "found", compare)
    db.register("t", shops(5))
    db.execute(f"MINE MODEL PREDICTING {target} OF a, b, c, day, odd FROM t PARTITION BY shop USING LINEAR").fetchall()
    assert len(compared) > 20


def test_a_hessian_without_a_step_leaves_the_others_theirs():
    hessians = np.array([np.eye(2), np.ones((2, 2)), 4 * np.eye(2)])
    np.testing.assert_array_equal(fitting._solve(hessians, np.ones((3, 2))), [[1, 1], [np.nan] * 2, [0.25, 0.25]])


def test_the_first_partition_of_too_many_terms_is_refused(db, monkeypatch):
    monkeypatch.setattr(design, "MOST_COEFFICIENTS", 10)
    with pytest.raises(mql.Error, match="30 coefficients"):
        db.execute(
            "SET threads = 1; MINE MODEL PREDICTING VALUE range OF range::VARCHAR AS code FROM range(50) "
            "PARTITION BY range >= 30 USING LINEAR"
        )
