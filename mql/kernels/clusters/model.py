"""What the clustering kernels take and give."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array


class Metric(IntEnum):
    EUCLIDEAN = 0
    MANHATTAN = 1
    COSINE = 2
    # The mean of the differences, where any two codes of a category differ by 1.
    GOWER = 3


class Linkage(IntEnum):
    WARD = 0
    SINGLE = 1
    COMPLETE = 2
    AVERAGE = 3


class Measure(NamedTuple):
    """How to tell the distance of two points."""

    metric: int
    is_category: Array

    @staticmethod
    def euclidean(dimensions: int) -> "Measure":
        return Measure(int(Metric.EUCLIDEAN), np.zeros(dimensions, bool))


class Summaries(NamedTuple):
    """Clusters by their size, their mean, and the sum of their squared distances from it."""

    counts: Array
    centres: Array
    scatters: Array


def summarise(points: Array, labels: Array, weights: Array | None = None) -> Summaries:
    """The clusters that the labels 0, 1, ... make. None may be empty."""
    weights = np.ones(len(points)) if weights is None else weights
    counts = np.bincount(labels, weights)
    # Sums are taken from a member, which keeps their digits far from the origin.
    centres = np.empty((len(counts), points.shape[1]))
    member = np.empty(len(counts), np.int64)
    member[labels] = np.arange(len(labels))
    scatters = np.zeros(len(counts))
    for at, column in enumerate(points.T):
        offsets = column - column[member][labels]
        shift = np.bincount(labels, offsets * weights) / counts
        centres[:, at] = column[member] + shift
        scatters += np.bincount(labels, (offsets - shift[labels]) ** 2 * weights)
    return Summaries(counts, centres, scatters)
