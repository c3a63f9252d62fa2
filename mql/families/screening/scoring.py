"""The two ways to score rows as outliers."""

import threading
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import to_numpy
from mql.kernels.job import Array, Job
from mql.kernels.mahalanobis import robust_distances
from mql.kernels.normal_scores import normal_scores
from mql.kernels.outliers import modified_z_scores

# Bounds on Tukey's g, which is 1 for the standard lognormal. With more, hardly anything would be far out.
_MOST_SKEW, _MOST_SKEW_OF_DISTANCES = 1.25, 0.1
# Up to so many columns, a value's score stands as it is: chance flags only about 0.2% of normal rows.
_FEW_COLUMNS = 5
_CELLS_AT_ONCE = 2**18


class OutlierScores(NamedTuple):
    scores: Array
    # Whether each column was scored in any partition.
    used: list[bool]
    # A line for each column, with NaN for a value that was not scored. Empty unless they were asked for.
    contributions: Array


def by_mad(job: Job, columns: list[pa.ChunkedArray], bounds: Array, explain: bool) -> OutlierScores:
    """The largest modified z-score of each row (Iglewicz and Hoaglin, How to Detect and Handle Outliers, 1993)."""
    scores, lock = np.full(len(columns[0]), np.nan), threading.Lock()
    contributions = np.full((len(columns), len(scores) if explain else 0), np.nan)

    def is_scored(column: int) -> bool:
        if (own := modified_z_scores(job, to_numpy(columns[column], np.nan), bounds)) is None:
            return False
        if explain:
            contributions[column] = own
        with lock:
            np.fmax(scores, own, out=scores)
        return True

    return OutlierScores(scores, job.map("scoring", is_scored, range(len(columns))), contributions)


def by_rarity(job: Job, columns: list[pa.ChunkedArray], bounds: Array, explain: bool) -> OutlierScores:
    """The largest of three normal scores: of a row's furthest value, Mahalanobis distance and largest residual."""
    count = len(columns[0])
    cells = np.empty((len(columns), count), np.float32)

    def is_scored(column: int) -> bool:
        return normal_scores(job, to_numpy(columns[column], np.nan), bounds, _MOST_SKEW, cells[column])

    used = job.map("scoring", is_scored, range(len(columns)))
    lines = np.flatnonzero(used)
    for place, line in enumerate(lines):
        if place != line:
            cells[place] = cells[line]
    cells = cells[: len(lines)]
    scores = _furthest(job, cells)
    residuals = np.zeros((len(cells), count if explain else 0), np.float32)
    joint = np.full((2, count), np.nan, np.float32)
    if len(cells) > 1:
        distances, skew = robust_distances(job, cells, bounds, residuals), _MOST_SKEW_OF_DISTANCES
        # Real tables are not normal, so the distances are judged by their own distribution and not by chi-squared.
        job.map("scoring", lambda line: normal_scores(job, distances[line], bounds, skew, joint[line]), range(2))
    together = np.fmax(*joint)
    contributions = np.full((len(columns), count if explain else 0), np.nan)
    if explain and len(cells):
        weights = np.where((together > scores) & ~np.isnan(cells), residuals, np.abs(cells))
        furthest = np.fmax.reduce(weights)
        with np.errstate(invalid="ignore"):
            scaled = weights / furthest * np.fmax(scores, together)
        contributions[lines] = np.where(np.isinf(furthest) | (furthest == 0), weights, scaled)
    return OutlierScores(np.fmax(scores, together, out=scores), used, contributions)


def _furthest(job: Job, cells: Array) -> Array:
    """The size of each row's furthest score, less what the largest of so many gains by chance."""
    scores = np.full(cells.shape[1], np.nan)

    def find(span: tuple[int, int]) -> None:
        sizes = np.abs(cells[:, span[0] : span[1]])
        size, count = np.fmax.reduce(sizes).astype(float), (sizes >= 0).sum(axis=0, dtype=np.int32)
        # Far out, this is taken off the square, as by Bonferroni's correction. The score never goes below 0.
        chance = 2 * np.log(np.maximum(1, count + 1 - _FEW_COLUMNS))
        with np.errstate(divide="ignore", invalid="ignore"):
            scores[span[0] : span[1]] = np.where(size > 0, size / np.sqrt(1 + chance / size**2), size)

    if len(cells):
        step = max(1, _CELLS_AT_ONCE // len(cells))
        job.map("scoring", find, [(start, start + step) for start in range(0, len(scores), step)])
    return scores
