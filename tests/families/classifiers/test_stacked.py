"""Naive Bayes, nearest neighbours and neural networks for many small sets at once, against each set alone."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

import mql
from mql.families.classifiers import bayes, neighbours, neural, perceptrons, stacked, voting
from mql.kernels.blas import one_blas_thread
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.predictor import HasStackedContributions
from mql.mining.supervised.stacks import stacks
from tests.families.classifiers import twin

MINERS = {
    "NAIVE BAYES": bayes.MineNaiveBayes,
    "NEAREST NEIGHBORS": neighbours.MineNeighbours,
    "NEURAL NETWORK": neural.MineNeuralNetwork,
}


def shops(seed):
    """Their sizes, classes, categories and gaps differ."""
    random = np.random.default_rng(seed)
    shop = np.arange(8).repeat([3, 4, 12, 12, 12, 31, 60, 70])
    size, a = len(shop), random.normal(size=len(shop))
    c = random.integers(0, np.array([2, 1, 3, 3, 5, 4, 40, 3])[shop]) + shop
    return pa.table(
        {
            "shop": shop,
            "a": pa.array(a, mask=(random.random(size) < 0.1) & (shop % 3 == 0)),
            "b": random.integers(0, 4, size) / np.where(shop % 2, 10, 1),
            "c": pa.array([f"c{code}" for code in c], mask=(random.random(size) < 0.1) | (shop == 5)),
            "odd": np.where(shop % 2, random.choice([0.3, 0.1 + 0.2, np.inf, np.nan], size), np.nan),
            "y": random.integers(0, np.array([1, 2, 2, 2, 3, 3, 2, 3])[shop]) + shop % 2,
            "v": (a + random.normal(size=size)) * 10.0 ** (30 * shop),
        }
    )


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(neural, "_MOST_BATCHES", 4)
    monkeypatch.setattr(neural, "_BATCHES_AT_ONCE", 2)
    monkeypatch.setattr(neural, "_BATCH", 20)


@pytest.mark.parametrize("is_tight", [False, True])
@pytest.mark.parametrize(
    ("method", "learnt", "options"),
    [
        ("NAIVE BAYES", "CLASS y OF a, b, c, odd", "SEED 0"),
        ("NEAREST NEIGHBORS", "CLASS y OF b, c", "K 4"),
        ("NEAREST NEIGHBORS", "CLASS y OF c", "K 2"),
        ("NEAREST NEIGHBORS", "v * 1e80 OF a, b, c, odd", "K 9"),
        ("NEAREST NEIGHBORS", "v OF [a, b, odd] AS s, c", "K 3"),
        ("NEAREST NEIGHBORS", "CLASS y OF [a, b, 1, b] AS s, b", "NORMALIZE WARP 50%"),
        ("NEURAL NETWORK", "CLASS y OF a, b, c, odd", "LAYERS [5, 3] SEED 7"),
        ("NEURAL NETWORK", "v OF b", "LAYERS [9]"),
    ],
)
def test_a_stack_of_folds_predicts_as_each_does_alone(
    db, monkeypatch, short_training, method, learnt, options, is_tight
):
    compared, found = [], MINERS[method].found

    def compare(operator):
        site, (partitions, examples) = operator.context.workspace, operator.input.read()
        for _, stack in stacks(examples, np.diff(partitions.bounds)):
            others, held, _ = stack.splits(3, 0)
            together, classes = operator.stack_learner()(site.job, others), held.targets
            outputs, winners, _ = together.predict(site.job, held.values, held.bounds)
            if has_shares := isinstance(together, HasStackedContributions):
                shares = together.contributions(site.job, held.values, held.bounds, classes)
            assert has_shares == (method == "NAIVE BAYES")
            for at in np.flatnonzero(held.sizes):
                alone = operator.fold_learner()(site.job, TrainingSet.of(site, others.examples(at)))
                rows, values = slice(*held.bounds[at : at + 2]), held.examples(at).values
                wanted = alone.predict(site.job, values)
                np.testing.assert_array_equal(outputs[rows], wanted.outputs)
                np.testing.assert_array_equal(None if winners is None else winners[rows], wanted.winners)
                if has_shares:
                    np.testing.assert_array_equal(shares[rows], alone.contributions(site.job, values, classes[rows]))
                compared.append(at)
        return found(operator)

    if is_tight:
        for module in (bayes, neural, stacked, voting):
            monkeypatch.setattr(module, "thread_capacity", lambda _: 20_000)
        monkeypatch.setattr(voting, "_MOST_UNINDEXED", 10)
        monkeypatch.setattr(voting, "_WORK_PER_TASK", 2000)
    monkeypatch.setattr(MINERS[method], "found", compare)
    db.register("t", shops(is_tight * 1))
    db.execute(f"MINE MODEL PREDICTING {learnt} FROM t PARTITION BY shop USING {method} WITH {options}").fetchall()
    assert len(compared) > 20


@pytest.mark.parametrize("target", ["CLASS y", "v"])
def test_networks_trained_together_are_as_each_alone(db, short_training, target):
    db.register("t", shops(2))
    mine = f"MINE MODEL PREDICTING {target} OF b, b > 0 AS c FROM t {{}} USING NEURAL NETWORK WITH LAYERS [4]".format
    alone = [(shop, *row) for shop in range(8) for row in db.execute(mine(f"WHERE shop = {shop}")).fetchall()]
    assert db.execute(mine("PARTITION BY shop")).fetchall() == alone


def test_a_huge_target_is_refused_in_a_partition(db):
    db.register("t", shops(0))
    with pytest.raises(mql.Error, match="too large for a neural network"):
        db.execute("MINE MODEL PREDICTING VALUE b * 1e289 OF a FROM t PARTITION BY shop USING NEURAL NETWORK")


@given(st.integers(0, 999), st.integers(0, 9), st.lists(st.integers(1, 20), max_size=2), st.sampled_from([1, 2, 37]))
@settings(max_examples=30)
def test_perceptrons_learn_the_weights_that_scikit_learn_does(seed, class_count, hidden, batch):
    random, width, class_count = np.random.default_rng(seed), 1 + seed % 5, class_count * (seed % 3 > 0)
    points, shape = random.normal(size=(3, 6 * batch, width)), (3, 6 * batch, 1)
    targets = random.integers(class_count, size=shape) if class_count else random.normal(size=shape)
    wanted = targets == np.arange(class_count) if class_count > 2 else targets
    networks = perceptrons.Perceptrons(3, [width, *hidden, wanted.shape[2]], batch, not class_count, 0.3, seed)
    for rows in np.arange(6 * batch).reshape(6, batch):
        networks.step(points.take(rows, axis=1), wanted.take(rows, axis=1))
    same = {"hidden_layer_sizes": hidden, "alpha": 0.3, "learning_rate_init": perceptrons.RATE, "random_state": seed}
    for at in range(3):
        expected = twin.perceptron_layers(points[at], targets[at, :, 0], class_count, batch, **same)
        for layer, own in zip(networks.layers, expected, strict=True):
            np.testing.assert_array_equal(layer[at], own)


def test_blas_stays_on_one_thread_until_the_last_worker_is_done():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = counts(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            limited = counts()
            first.__exit__(None, None, None)
            assert counts() == limited
            assert min(limited, default=1) == 1
        assert counts() == before


@pytest.mark.parametrize("rows", [20, 32, 33, 100])
def test_a_mean_of_few_rows_is_rounded_as_with_an_index(db, monkeypatch, rows):
    source = f"(SELECT sin(i) AS a, cos(3 * i) AS b, exp(sin(5 * i)) AS v FROM range({rows}) r(i))"
    text = f"CREATE OR REPLACE MODEL m AS MINE MODEL PREDICTING v FROM {source} USING NEAREST NEIGHBORS; PREDICT FROM {source} USING m"
    usual = db.execute(text).fetchall()
    monkeypatch.setattr(voting, "_MOST_UNINDEXED", 0)
    assert db.execute(text).fetchall() == usual
