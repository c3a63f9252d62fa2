import numpy as np
import pytest

from mql.families.trees import linear
from mql.kernels.job import Job
from mql.kernels.trees.least_squares import NodeRows
from tests.families.trees import twin


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_stacked", [True, False])
@pytest.mark.parametrize("attributes", [1, 2, 3, 9])
def test_all_nodes_get_the_formulas_that_each_would_alone(monkeypatch, attributes, is_stacked):
    random = np.random.default_rng(attributes)
    values = random.normal(size=(attributes, 3000)) * 10.0 ** random.integers(-3, 4, (attributes, 1)) + 50
    targets = values[0] / values[0].std() + random.normal(size=3000) * (np.arange(3000) < 2500)
    values[random.random(values.shape) < 0.05] = np.nan
    values[-1, 1000:1200], values[0, 1200:1300], values[-1, 1400:1600] = 0.1, np.nan, values[0, 1400:1600] * 2
    values[0, 1700], values[-1, 1800], values[0, 1900] = np.inf, 1e200, -np.inf
    sizes = random.choice([1, 5, 8, 20, 21, 60, 129, 700], 200)
    rows = NodeRows(values, targets, random.integers(0, 3000 - sizes), sizes)
    others = rows._replace(starts=random.integers(0, 3000 - sizes))
    means, errors, job = random.normal(size=(200, 1)), np.zeros(200), Job(1, 1, 2**30)
    with monkeypatch.context() as patch:
        if not is_stacked:
            patch.delattr(np.linalg, "_umath_linalg")
        fitted = linear.fit_slopes(job, rows)
    linear.formula_errors(job, others, means, fitted, errors)
    job.close()
    assert fitted.slopes.any(axis=1).sum() > 50
    for node, size in enumerate(sizes):
        own, held = (np.arange(size) + some.starts[node] for some in (rows, others))
        wanted = twin.node_formula(values[:, own], targets[own])
        np.testing.assert_array_equal(
            [fitted.slopes[node], fitted.centres[node]], wanted if size >= linear.fewest_rows(attributes) else 0
        )
        misses = fitted.added_to(means[node] - targets[held], node, values[:, held])
        with np.errstate(over="ignore"):
            assert errors[node] == np.fmin(np.square(misses).sum(), 1e200) * fitted.slopes[node].any()
