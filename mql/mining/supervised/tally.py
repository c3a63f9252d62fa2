"""How well predictions agree with the truth, in figures that merge exactly."""

import math
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.charts.table import MOST_DOTS
from mql.data.arrow import defined, from_numpy
from mql.data.types import BIGINT, DOUBLE, Column
from mql.kernels.job import Array
from mql.mining.supervised.charts import Confusion, Estimates
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.scores import Answers
from mql.mining.supervised.sums import Spread, root, rounded


class Counts(NamedTuple):
    # Sorted and distinct.
    keys: Array
    # [kind, key]
    counts: Array

    @staticmethod
    def of(keys: Array, weights: Sequence[Array]) -> "Counts":
        distinct, places = np.unique(keys, return_inverse=True)
        return Counts(distinct, np.array([np.bincount(places, each, len(distinct)) for each in weights], np.int64))

    @staticmethod
    def none(kinds: int) -> "Counts":
        return Counts(np.empty(0, np.int64), np.empty((kinds, 0), np.int64))

    def merged(self, other: "Counts") -> "Counts":
        return Counts.of(np.append(self.keys, other.keys), list(np.hstack([self.counts, other.counts])))


class Pairs(NamedTuple):
    negatives: int
    positives: int
    # Twice the pairs of one and the other that are in the right order, in which a tie counts half.
    twice_right: int

    @staticmethod
    def of(ranking: Counts) -> "Pairs":
        negatives, positives = ranking.counts
        twice_right = (2 * np.cumsum(negatives) - negatives) @ positives
        return Pairs(int(negatives.sum()), int(positives.sum()), int(twice_right))

    def then(self, higher: "Pairs") -> "Pairs":
        twice_right = self.twice_right + higher.twice_right + 2 * self.negatives * higher.positives
        return Pairs(self.negatives + higher.negatives, self.positives + higher.positives, twice_right)


class Tally(NamedTuple):
    # 0 for regression.
    class_count: int
    # The rows for each truth * class_count + prediction.
    cells: Counts
    # With two classes, the rows of each for each probability.
    ranking: Counts
    # For regression. The misses are halved, which keeps them finite.
    truths: Spread
    misses: Spread
    # Some truths over their predictions, for a picture.
    dots: Array

    @staticmethod
    def none(class_count: int) -> "Tally":
        nothing = Spread.of(np.empty(0))
        return Tally(class_count, Counts.none(1), Counts.none(2), nothing, nothing, np.empty((2, 0)))

    @staticmethod
    def of(class_count: int, truth: Array, answers: Answers) -> "Tally":
        """With two classes, the probabilities are those of the second. A class past the model's own is never right."""
        tally = Tally.none(class_count)
        if not class_count:
            misses = np.fmin(np.abs(answers.predicted / 2 - truth / 2), sys.float_info.max)
            dots = _some(np.array([truth, answers.predicted]))
            return tally._replace(truths=Spread.of(truth), misses=Spread.of(misses), dots=dots)
        if class_count == 2:
            tally = tally._replace(ranking=Counts.of(answers.probabilities, [truth == 0, truth == 1]))
        keys, counts = np.unique(truth * np.int64(class_count) + answers.predicted, return_counts=True)
        return tally._replace(cells=Counts(keys, counts[None]))

    def merged(self, other: "Tally") -> "Tally":
        return Tally(
            self.class_count,
            self.cells.merged(other.cells),
            self.ranking.merged(other.ranking),
            self.truths.merged(other.truths),
            self.misses.merged(other.misses),
            _some(np.hstack([self.dots, other.dots])),
        )

    def scores(self, class_count: int | None, pairs: Pairs | None = None) -> list[pa.Array]:
        """In the `score_columns` for that count. `pairs` stands in for a ranking that was kept elsewhere."""
        size = self.truths.size + int(self.cells.counts.sum())
        if not size:
            figures = [np.nan] * (len(score_columns(class_count)) - 1)
        elif not self.class_count:
            squared, spread = 4 * self.misses.squares, self.truths.error
            r2 = rounded(1 - squared / spread) if spread else np.nan
            figures = [root(squared / size), rounded(2 * self.misses.total / size), r2]
        else:
            (truth, predicted), (counts,) = np.divmod(self.cells.keys, self.class_count), self.cells.counts
            sizes, right = Counts.of(truth, [counts, counts * (truth == predicted)]).counts
            figures = [right.sum() / size, math.fsum(right / sizes) / len(sizes), sizes.max() / size]
            if class_count == 2:
                negatives, positives, twice_right = pairs or Pairs.of(self.ranking)
                figures.append(twice_right / (2 * negatives * positives) if negatives and positives else np.nan)
        return [from_numpy(np.array([size])), *(defined(np.array([figure], np.float64)) for figure in figures)]

    def chart_data(self, target: str, schema: Schema) -> Confusion | Estimates:
        if schema.classes is None:
            return Estimates(target, *self.dots)
        size = self.class_count
        truth, predicted = np.divmod(self.cells.keys, size)
        cells = np.zeros((size + 1, size), np.int64)
        np.add.at(cells, (np.minimum(truth, size), predicted), self.cells.counts[0])
        return Confusion(target, schema.classes, cells)


def score_columns(class_count: int | None) -> list[Column]:
    names = ["accuracy", "balanced_accuracy", "baseline", *["auc"] * (class_count == 2)]
    return [
        Column("count", BIGINT),
        *(Column(name, DOUBLE) for name in (("rmse", "mae", "r2") if class_count is None else names)),
    ]


def _some(dots: Array) -> Array:
    if dots.shape[1] <= MOST_DOTS:
        return dots
    from mql.kernels.sketches import RowSample, row_hashes

    return RowSample.of(row_hashes(dots[:1], dots[1], 0), dots, MOST_DOTS).values
