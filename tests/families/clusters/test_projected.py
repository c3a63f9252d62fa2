"""k-means among long vectors, beside the same search without the projection."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mql.kernels.clusters import projected
from mql.kernels.clusters.kmeans import kmeans
from mql.kernels.job import Job


def solved(points, k, weights=None, projects=True, threads=2):
    with pytest.MonkeyPatch.context() as patch, closing(Job(threads, 0, 1e9)) as job:
        patch.setattr(projected, "FEWEST_COLUMNS", 40 if projects else 1 << 30)
        patch.setattr(projected, "FEWEST_NUMBERS", 1)
        patch.setattr(projected, "_NUMBERS_PER_TASK", 2000)
        assert projected.pays_to_project(*points.shape, k) == projects
        return kmeans(job, points, k, 0, weights)


def blobs(seed, k, spread=1.0):
    random = np.random.default_rng(seed)
    return spread * random.normal(size=(k, 60))[random.integers(k, size=300)] + random.normal(size=(300, 60))


@settings(max_examples=20)
@given(
    st.integers(0, 10_000), st.integers(1, 8), st.sampled_from([0, 0.5, 3]), st.sampled_from([0, 1e9]), st.booleans()
)
def test_the_solution_is_exact_and_about_as_good(seed, k, spread, offset, is_weighted):
    points = blobs(seed, k, spread) + offset
    weights = np.random.default_rng(seed).uniform(1, 9, len(points)) if is_weighted else None
    found = solved(points, k, weights)
    squares = ((points[:, None] - found.centres) ** 2).sum(axis=2)
    assert (len(found.centres), found.labels.tolist()) == (k, squares.argmin(axis=1).tolist())
    assert found.error <= 1.02 * solved(points, k, weights, projects=False).error
    assert np.array_equal(found.centres, solved(points, k, weights, threads=1).centres)


@pytest.mark.parametrize("far", [1e6, 1e12, 1e100])
def test_a_remote_point_does_not_blur_the_others(far):
    points = blobs(0, 4, 3)
    points[7] = far
    assert solved(points, 5).error == pytest.approx(solved(points, 5, projects=False).error)


def test_equal_points_give_one_centre():
    assert solved(np.ones((50, 60)), 3).centres.tolist() == [[1.0] * 60]
