"""Small partitions are judged many at a time. Each must get, to the last digit, what its rows get by themselves."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.families.clusters import model as clusters
from mql.families.networks import inputs as networks
from mql.kernels.bounds import runs_of, sums_between
from mql.mining.patterns import batches
from tests.support.scale import little_capacity, plan_of

SHOPS = 7
EVALUATE = "EVALUATE FROM {} USING m"
CONFOUNDERS = "FIND CONFOUNDERS FOR [1] => [2] OF items FROM {}"


def register(db, seed):
    """Shop 0 is large, shop 2 has no x, and every shop has a basket with the items 1 and 2."""
    random = np.random.default_rng(seed)
    shops = np.append(np.arange(SHOPS), (random.geometric(0.4, 300) - 1) % SHOPS)
    size = len(shops)
    x, y = random.normal(size=(2, size)) + 4 * random.integers(0, 3, size)
    items = [[1, 2]] * SHOPS + [random.geometric(0.3, random.integers(5)).tolist() for _ in range(size - SHOPS)]
    kinds = pa.array(random.choice([*"abc"], size), mask=random.random(size) < 0.1)
    x = pa.array(x, mask=(shops == 2) | (random.random(size) < 0.05))
    db.register("t", pa.table({"shop": shops, "x": x, "y": y, "kind": kinds, "items": items}))


def each_alone(db, statement):
    alone = (db.execute(statement.format(f"(FROM t WHERE shop = {shop})")).fetchall() for shop in range(SHOPS))
    return [(shop, *row) for shop, rows in enumerate(alone) for row in rows]


@pytest.mark.parametrize(
    ("model", "statement"),
    [
        ("RULES OF items FROM old WITH SUPPORT 5%", EVALUATE),
        ("NETWORK OF x, y, kind FROM old", EVALUATE),
        ("NETWORK OF items[1:2] FROM old WITH MAXPARENTS 1", EVALUATE),
        ("CLUSTERS OF x, y FROM old WITH K 3", EVALUATE),
        ("CLUSTERS OF x, y FROM old USING DBSCAN WITH RADIUS 0.2", EVALUATE),
        ("CLUSTERS OF x, y FROM old USING HIERARCHICAL WITH K 3 DISTANCE COSINE", EVALUATE),
        ("CLUSTERS OF x, y, kind FROM old USING HIERARCHICAL WITH K 3 DISTANCE GOWER", EVALUATE),
        (None, CONFOUNDERS),
    ],
)
@given(st.integers(0, 1000), st.sampled_from([20, 100, 10_000]))
@settings(max_examples=2)
def test_together_or_alone(db, model, statement, seed, most):
    register(db, seed)
    if model:
        db.execute("CREATE OR REPLACE TABLE old AS FROM t WHERE shop = 0 AND kind IS DISTINCT FROM 'c'")
        db.execute(f"CREATE OR REPLACE MODEL m AS MINE {model}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "_ROWS_A_RUN", most)
        patch.setattr(networks, "_ROWS_JUDGED_TOGETHER", most)
        patch.setattr(clusters, "_MOST_ROWS_TOGETHER", most)
        together = db.execute(f"{statement.format('t')} PARTITION BY shop").fetchall()
        patch.setattr(clusters, "_MOST_ROWS_TOGETHER", 0)
        assert together == each_alone(db, statement) != []


@pytest.mark.parametrize("statement", [EVALUATE, CONFOUNDERS])
def test_a_large_partition_among_small_ones_in_shards(db, statement):
    register(db, 0)
    db.execute("CREATE TABLE s AS SELECT (shop + 3) % 7 AS shop, items FROM t, range(10)")
    db.execute("CREATE MODEL m AS MINE RULES OF items FROM t WITH SUPPORT 3%")
    expected = db.execute(text := f"{statement.format('s')} PARTITION BY shop").fetchall()
    with little_capacity(200_000):
        assert "shards on disk" in plan_of(db, f"{CONFOUNDERS.format('s')} PARTITION BY shop")
        assert db.execute(text).fetchall() == expected != []


@given(st.lists(st.integers(0, 300), max_size=8), st.integers(1, 400))
def test_parts_between_bounds(sizes, most):
    bounds = np.cumsum([0, *sizes])
    values = np.random.default_rng(most).normal(size=bounds[-1])
    assert sums_between(values, bounds).tolist() == [part.sum() for part in np.split(values, bounds[1:])[:-1]]
    runs = np.split(np.array(sizes, int), runs_of(np.array(sizes, int), most)[1:])[:-1]
    assert [size for run in runs for size in run] == sizes
    assert all(len(run) == 1 or (run.max() < most and run[:-1].sum() < most) for run in runs)
