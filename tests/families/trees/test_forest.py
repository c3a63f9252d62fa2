import numpy as np
import pyarrow as pa
import pytest

from mql.families.trees import forest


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
        }
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("CLASS y", "SEED 3"),
        ("y > 2", "MINLEAF 2"),
        ("'k' || y", "CRITERION ENTROPY, DEPTH 4"),
        ("CLASS y", "PRUNE NONE"),
        ("VALUE y * 0.1 * pow(10, shop)", "SEED 1"),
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
