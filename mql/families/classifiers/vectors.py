"""A vector as inputs for nearest neighbours. Its numbers share one unit, so they are not standardised."""

from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array
from mql.kernels.rounding import precisions_of
from mql.mining.supervised.schema import Attribute

# Beyond this, the single precision in which distances are estimated would overflow.
LARGEST = 1e15
# About so many of a vector's numbers tell how precise they all are.
_SAMPLE = 1 << 16
# What rounding may add to a normalised number.
_NORMALISING_ERROR = 2.0**-44


class Comparison(NamedTuple):
    """How vectors are compared."""

    normalize: bool = False
    # Half the width of the Sakoe-Chiba band. With 0, the distance is Euclidean.
    band: int = 0


class VectorInputs:
    """A missing number counts as the mean at its position.

    The mean is nearer to most rows than they are to each other. So if there are gaps to learn from, a last input makes
    up for it: the root of the variances at a row's missing positions.
    """

    def __init__(self, attribute: Attribute, normalize: bool, values: Array) -> None:
        """From values[position, row]."""
        self._length, self._normalize = attribute.shape[-1], normalize
        sample = values[:: max(values.size // _SAMPLE, 1)]
        self.precision = max(4 * precisions_of(sample.ravel(), np.array([0]))[0], 2.0**-50)
        self.offset = _NORMALISING_ERROR if normalize else 0.0
        numbers = self._numbers(values)
        known = np.isfinite(numbers)
        counts = np.maximum(known.sum(axis=0), 1)
        self._means, self._variances = numbers.sum(axis=0, where=known) / counts, None
        if not known.all():
            self._variances = np.square(numbers - self._means).sum(axis=0, where=known) / counts
        self.width = len(values) + (self._variances is not None)

    def fill(self, points: Array, values: Array) -> None:
        """Into points[row, input]."""
        numbers = points[:, : len(values)]
        numbers[:] = self._numbers(values)
        gaps = ~np.isfinite(numbers)
        np.copyto(numbers, self._means, where=gaps)
        numbers.clip(-10 * LARGEST, 10 * LARGEST, out=numbers)
        if self._variances is not None:
            points[:, -1] = np.sqrt(np.where(gaps, self._variances, 0).sum(axis=1))

    def _numbers(self, values: Array) -> Array:
        if not self._normalize:
            return values.T
        from mql.kernels.warping import normalize_each

        numbers = np.array(values.T, order="C")
        normalize_each(numbers.reshape(-1, self._length))
        return numbers
