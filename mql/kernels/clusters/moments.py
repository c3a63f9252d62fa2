"""Each column's mean and deviation in one pass, by Welford's method."""

import numpy as np

from mql.kernels.jit import kernel
from mql.kernels.job import Array, Job


class Moments:
    """Rows are taken one by one, so how they are cut into batches makes no difference."""

    def __init__(self, dimensions: int) -> None:
        self.count = 0
        self.means, self._squares = np.zeros(dimensions), np.zeros(dimensions)

    def add(self, job: Job, points: Array) -> "Moments":
        job.run(
            "standardising", lambda: _add(np.require(points, requirements="W"), self.count, self.means, self._squares)
        )
        self.count += len(points)
        return self

    def merged(self, other: "Moments") -> "Moments":
        both, gaps = Moments(len(self.means)), other.means - self.means
        both.count = self.count + other.count
        share = other.count / max(both.count, 1)
        both.means, both._squares = (
            self.means + gaps * share,
            self._squares + other._squares + gaps**2 * self.count * share,
        )
        return both

    @property
    def deviations(self) -> Array:
        return np.sqrt(self._squares / max(self.count, 1))


@kernel
def _add(points: Array, count: int, means: Array, squares: Array) -> None:
    for at in range(len(points)):
        share = 1 / (count + at + 1)
        for dimension in range(len(means)):
            offset = points[at, dimension] - means[dimension]
            means[dimension] += offset * share
            squares[dimension] += offset * (points[at, dimension] - means[dimension])
