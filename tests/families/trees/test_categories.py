"""Columns of many categories, in trees and in prediction rules."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.families.trees import operator as mine
from mql.kernels.trees.avc import DOUBT
from tests.families.trees import twin

NOISY = """
CREATE TABLE t AS SELECT i % 3 AS k, hash(i) % 100 AS x, 'n' || hash(i || 'n') % 200 AS noise,
    'r' || nullif(hash(i || 'r') % [8, 14, 40][k + 1], 0) AS shop,
    x / 100 + hash(shop) % 2 + hash(i || 'y') % 100 / 100 AS y
FROM range(900) r(i)
"""


@given(st.integers(0, 999), st.sampled_from([("GINI", 2), ("ENTROPY", 2), ("GINI", 4), ("ENTROPY", 3), (None, 0)]))
@settings(max_examples=25)
def test_a_split_on_many_categories_is_its_twin(db, seed, kind):
    random, (criterion, classes) = np.random.default_rng(seed), kind
    codes = np.append(np.arange(20), (20 ** random.random(130)).astype(int))
    y = random.normal(size=20)[codes] * (seed % 3) / 2 + random.exponential(size=150)
    y = np.digitize(y, np.quantile(y, [0.7, 0.8, 0.9][: classes - 1])) if classes else y
    names = [f"c{code}" for code in codes]
    db.register("t", pa.table({"c": names, "y": y}))
    expected = twin.shrunken_split(list(zip(names, y.tolist(), strict=True)), criterion, DOUBT)
    clauses = f"CLASS y WITH CRITERION {criterion}" if classes else "VALUE y WITH"
    for small in (10, 1000):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(mine, "SMALL_NODE", small)
            leaves = db.execute(f"MINE TREE OF c FROM t PREDICTING {clauses} DEPTH 1 PRUNE NONE").fetchall()
        sides = [{name for (name,) in db.execute(f"SELECT c FROM t WHERE {leaf[0]}").fetchall()} for leaf in leaves]
        assert expected in sides if expected else len(sides) == 1


@pytest.mark.parametrize("target", ["y", "y > 1.5"])
def test_each_partition_counts_its_own_categories(db, target):
    db.execute(NOISY)
    statement = f"MINE TREE OF x, shop, noise PREDICTING {target} FROM t"
    alone = [(k, *leaf) for k in range(3) for leaf in db.execute(f"{statement} WHERE k = {k}").fetchall()]
    together = db.execute(f"{statement} PARTITION BY k").fetchall()
    assert together == alone


@pytest.mark.parametrize(("method", "target"), [("TREE", "y"), ("TREE", "y > 1.5"), ("RULES", "y > 1.5")])
def test_noise_is_left_out_and_a_real_column_is_used(db, method, target):
    db.execute(NOISY)
    found = db.execute(f"MINE {method} OF x, shop, noise PREDICTING {target} FROM t").fetchall()
    conditions = " ".join(row[0] for row in found)
    assert "shop" in conditions
    assert "noise" not in conditions
