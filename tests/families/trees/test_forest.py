import numpy as np
import pyarrow as pa
import pytest

from mql.families.trees import forest, model, operator
from mql.mining.supervised.conditions import conjunction_sql
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.stacks import stacks


def shops(seed):
    random = np.random.default_rng(seed)
    shop = random.permutation(np.arange(24).repeat(random.choice([1, 2, 9, 29, 30, 31, 50, 140], 24)))
    size = len(shop)
    a, b, c = random.normal(size=size), random.integers(-2, 4, size), random.integers(0, 2 + shop)
    signal = (a > 0) * 2 + (c % 3 == 0) + (random.random(size) < 0.2) * random.integers(0, 1 + shop // 2)
    odd = random.choice([-np.inf, -0.0, 0.0, 0.1, np.inf, np.nan], size)
    return pa.table(
        {
            "shop": shop,
            "a": pa.array(a, mask=(random.random(size) < 0.2) & (shop % 2 == 0)),
            "b": pa.array(b, mask=shop == 3),
            "c": pa.array([f"c{code}" for code in c], mask=(random.random(size) < 0.1) | (shop == 5)),
            "odd": odd,
            "y": signal + shop % 3 + (odd > 0),
            "tail": np.exp(3 * a + random.normal(size=size)),
        }
    )


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("CLASS y", "SEED 3"),
        ("y > 2", "MINLEAF 2"),
        ("'k' || y", "CRITERION ENTROPY, DEPTH 4"),
        ("CLASS y", "PRUNE NONE"),
        ("VALUE y * 0.1 * pow(10, shop)", "SEED 1"),
        ("tail", "SEED 2"),
        ("y + b * coalesce(a, 0)", "LEAVES LINEAR"),
    ],
)
def test_a_forest_has_the_trees_that_partitions_give_alone(db, monkeypatch, seed, target, options):
    db.register("t", shops(seed))
    statement = f"MINE TREE PREDICTING {target} OF a, b, c, odd FROM t PARTITION BY shop WITH {options}"
    found = []
    for budget in (0, 300_000, forest.FOREST_BYTES):
        monkeypatch.setattr(forest, "FOREST_BYTES", budget)
        found.append(db.execute(statement).fetchall())
    assert len(found[0]) > 24
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("target", "options", "budget"),
    [
        ("CLASS y", "SEED 3", 0),
        ("y > 2", "PRUNE NONE", forest.FOREST_BYTES),
        ("CLASS if(hash(a, y) % 60 = 0, 2, (y > 3)::INT)", "SEED 1", forest.FOREST_BYTES),
        ("tail", "SEED 2", 100_000),
        ("tail * 1e-300 + y * (shop % 2)", "DEPTH 5", forest.FOREST_BYTES),
        ("y + b * coalesce(a, 0)", "LEAVES LINEAR", forest.FOREST_BYTES),
    ],
)
def test_a_stack_of_folds_predicts_as_each_does_alone(db, monkeypatch, target, options, budget):
    compared, found = [], operator.MineTree.found

    def compare(miner):
        site, (partitions, examples) = miner.context.workspace, miner.input.read()
        for _, stack in stacks(examples, np.diff(partitions.bounds)):
            if not len(large := np.flatnonzero(stack.sizes >= 5)):
                continue
            others, held, _ = stack.only(large).splits(5, 0)
            together, classes = miner.stack_learner()(site.job, others), held.targets.astype(int)
            classes *= bool(stack.class_count)
            outputs, _, places = together.predict(site.job, held.values, held.bounds)
            shares = together.contributions(site.job, held.values, held.bounds, classes)
            for at in range(0, len(others), 3):
                alone = miner.fold_learner()(site.job, TrainingSet.of(site, others.examples(at)))
                rows, values = slice(*held.bounds[at : at + 2]), held.examples(at).values
                wanted, _, leaves = alone.predict(site.job, values)
                own = outputs[rows] if places is None else outputs[places[rows]]
                np.testing.assert_array_equal(own, wanted if leaves is None else wanted[leaves])
                np.testing.assert_array_equal(shares[rows], alone.contributions(site.job, values, classes[rows]))
                compared.append(at)
        return found(miner)

    monkeypatch.setattr(forest, "FOREST_BYTES", budget)
    monkeypatch.setattr(operator.MineTree, "found", compare)
    db.register("t", shops(4))
    db.execute(f"MINE TREE PREDICTING {target} OF a, b, c, odd FROM t PARTITION BY shop WITH {options}").fetchall()
    assert len(compared) > 20


@pytest.mark.parametrize("target", ["CLASS y", "VALUE hash(c) % 7 + y / 9"])
@pytest.mark.parametrize("rows", ["true", "c IS NOT NULL AND a IS NOT NULL", "shop < 8"])
def test_a_leafs_condition_is_the_conjunction_of_its_path(db, monkeypatch, target, rows):
    learnt, leaves_of_tree = [], operator.leaves_of_tree
    monkeypatch.setattr(operator, "leaves_of_tree", lambda tree: learnt.append(tree) or leaves_of_tree(tree))
    db.register("t", shops(5))
    columns = "a, c, odd, b > 0 AS f, DATE '2020-01-01' + b::INT AS \"{d}\""
    found = db.execute(f"MINE TREE PREDICTING {target} OF {columns} FROM t WHERE {rows} WITH PRUNE NONE").fetchall()
    ((tree, has_missing, _),) = learnt
    paths = [[model._plain(tree.schema, term, has_missing) for term in terms] for _, terms in tree.leaves()]
    assert len(paths) > 50
    assert [row[0] for row in found] == [conjunction_sql(tree.schema, terms) for terms in paths]
