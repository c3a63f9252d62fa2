"""MINE FEATURES without BINS: ranges chosen by the data, and chance subtracted."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.kernels.information import COLUMN_GRID, DOUBT, adjusted_information
from mql.kernels.levels import MOST_GRID_LEVELS, Levels, RowGroups
from tests.families.screening import twin


@given(st.integers(0, 999), st.integers(1, 4), st.booleans())
@settings(max_examples=15)
def test_scores_match_the_twin_in_each_partition(seed, classes, is_grid):
    random, bounds = np.random.default_rng(seed), np.cumsum([0, 1, 2, 9, 40, 400])
    y = random.integers(classes, size=bounds[-1])
    width = 7 if is_grid or seed % 2 else 30
    levels = ((random.integers(width - 2, size=len(y)) + y * (seed % 3) * (width // 7) ** 2) % width).astype(np.int32)
    found = adjusted_information(RowGroups.of(y, bounds), levels, np.full(5, is_grid))
    score = twin.information_of_best_ranges if is_grid else partial(twin.information_of_values, doubt=DOUBT)
    parts = zip(np.split(levels, bounds[1:-1]), np.split(y, bounds[1:-1]), strict=True)
    assert found == pytest.approx([max(score(x.tolist(), own.tolist()), 0) for x, own in parts], abs=1e-5)


@given(st.integers(0, 999), st.sampled_from([30, 300, 30_000]), st.sampled_from([-np.inf, -9.0, 0.0, np.inf]))
@settings(max_examples=20)
def test_a_grid_keeps_the_order_and_sets_a_common_value_apart(seed, size, common):
    values = np.random.default_rng(seed).normal(size=size)
    values[::3], values[1] = common, np.nan
    levels, is_cut = Levels(np.array([0, size])).on_grid(values, COLUMN_GRID, 10)
    assert is_cut.all()
    assert levels.max() <= MOST_GRID_LEVELS
    assert np.flatnonzero(levels == 0).tolist() == [1]
    assert (np.diff(levels[values.argsort()][:-1]) >= 0).all()
    assert np.mean(values[levels == levels[0]] == common) == 1


@pytest.mark.parametrize("target", ["x > 0.97", "x < 0.005", "(x > 0.995)::INT * 9 + other"])
def test_a_tail_counts_and_noise_does_not(db, target):
    x, noise, other, code = np.random.default_rng(0).random((4, 6000))
    zips = [f"z{int(one * 500)}" for one in code]
    db.register("t", pa.table({"x": x, "noise": pa.array(noise, mask=noise < 0.1), "zip": zips, "other": other}))
    scores = dict(db.execute(f"MINE FEATURES PREDICTING {target} OF noise, zip, x FROM t").fetchall())
    assert scores["x"] > 0.025
    assert max(scores["noise"], scores["zip"]) < 0.01
