"""How well predictions agree with the truth in each partition, in sums that merge exactly over blocks and folds.

The area under the ROC curve is the Mann-Whitney statistic: the share of pairs of a positive and a negative row in which
the positive one gets the higher probability.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.workspace import Workspace
from mql.charts.table import MOST_DOTS
from mql.data.arrow import defined, from_numpy, to_numpy
from mql.data.types import BIGINT, DOUBLE, Column
from mql.execution.dataset import Dataset, by_place
from mql.kernels.job import Array, Job
from mql.kernels.segments import sort_segments
from mql.mining.supervised.charts import Confusion, Estimates
from mql.mining.supervised.examples import GROWTH
from mql.mining.supervised.folds import by_group
from mql.mining.supervised.predictor import Answers
from mql.mining.supervised.reading import LabelledRows, with_target
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.sums import SCALE, GroupSums, quotients, roots

# The working memory for a *level*, which is a distinct probability, while it is sorted.
BYTES_A_LEVEL = 128
# One level in so many is sampled, to choose the ranges in which they are sorted.
_LEVELS_A_MARK = 256


class Judged(NamedTuple):
    """Rows of so many partitions, with what a predictor said of them."""

    partitions: int
    # Each row's partition.
    owners: Array
    truth: Array
    answers: Answers


class KeyCounts(NamedTuple):
    # Distinct pairs of a partition and a key, sorted.
    owners: Array
    keys: Array
    # [kind, pair]
    counts: Array

    @staticmethod
    def of(owners: Array, keys: Array, weights: Sequence[Array]) -> "KeyCounts":
        if not len(keys):
            return KeyCounts.none(len(weights))
        order = keys.argsort()
        if owners.any():
            owners = owners[order := by_group(order, owners)]
        return KeyCounts.of_sorted(owners, keys[order], [each[order] for each in weights])

    @staticmethod
    def of_sorted(owners: Array, keys: Array, weights: Sequence[Array]) -> "KeyCounts":
        starts = np.flatnonzero(np.append(True, (keys[1:] != keys[:-1]) | (owners[1:] != owners[:-1])))
        counts = [np.add.reduceat(each, starts, dtype=np.int64) for each in weights]
        return KeyCounts(owners[starts], keys[starts], np.array(counts))

    @staticmethod
    def none(kinds: int) -> "KeyCounts":
        return KeyCounts(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((kinds, 0), np.int64))

    def merged(self, other: "KeyCounts") -> "KeyCounts":
        owners, keys, counts = (np.append(*both, axis=-1) for both in zip(self, other, strict=True))
        return KeyCounts.of(owners, keys, list(counts))

    def totals(self, numbers: Array, partitions: int) -> Array:
        """For each partition, the sum of these numbers, of which each pair has one."""
        return np.diff(np.append(0, numbers.cumsum())[self.owners.searchsorted(np.arange(partitions + 1))])

    def running(self, numbers: Array) -> Array:
        """Their sum up to each pair, within its partition."""
        through, starts = np.append(0, numbers.cumsum()), np.flatnonzero(np.diff(self.owners, prepend=-1))
        return through[1:] - through[starts].repeat(np.diff(starts, append=len(numbers)))


class RankedPairs(NamedTuple):
    """For each partition."""

    negatives: Array
    positives: Array
    # Twice the number of pairs in which the positive row has the higher probability. A tie counts half.
    twice_right: Array

    @staticmethod
    def of(ranking: KeyCounts, partitions: int) -> "RankedPairs":
        negatives, positives = ranking.counts
        twice_right = (2 * ranking.running(negatives) - negatives) * positives
        return RankedPairs(*(ranking.totals(each, partitions) for each in (negatives, positives, twice_right)))

    def then(self, higher: "RankedPairs") -> "RankedPairs":
        twice_right = self.twice_right + higher.twice_right + 2 * self.negatives * higher.positives
        return RankedPairs(self.negatives + higher.negatives, self.positives + higher.positives, twice_right)


class ClassSums(NamedTuple):
    partitions: int
    class_count: int
    # The rows for each truth * class_count + prediction.
    cells: KeyCounts
    # With two classes, the rows of each for each probability.
    ranking: KeyCounts
    # Stands in for a ranking that was kept elsewhere.
    pairs: RankedPairs | None = None

    @staticmethod
    def of(class_count: int, judged: Judged) -> "ClassSums":
        """With two classes, the probabilities are those of the second. A class past the model's own is never right."""
        partitions, owners, truth, answers = judged
        width = (int(truth.max(initial=0)) + 1) * class_count
        pairs, counts = np.unique(
            owners * width + truth * np.int64(class_count) + answers.predicted, return_counts=True
        )
        ranking = _ranking(judged) if class_count == 2 else KeyCounts.none(2)
        return ClassSums(partitions, class_count, KeyCounts(pairs // width, pairs % width, counts[None]), ranking)

    @staticmethod
    def for_auc(judged: Judged) -> "ClassSums":
        """Of two classes. It gives no other figure, and takes half the time."""
        return ClassSums(judged.partitions, 2, KeyCounts.none(1), _ranking(judged))

    def merged(self, other: "ScoreSums") -> "ClassSums":
        assert isinstance(other, ClassSums)
        return self._replace(cells=self.cells.merged(other.cells), ranking=self.ranking.merged(other.ranking))

    def figures(self, of_class: int | None = None) -> dict[str, Array]:
        cells, count = self.cells, self.partitions
        (truth, predicted), (counts,) = np.divmod(cells.keys, self.class_count), cells.counts
        classes = KeyCounts.of(cells.owners, truth, [counts, counts * (truth == predicted)])
        (sizes, right), size, commonest = classes.counts, cells.totals(counts, count), np.zeros(count, np.int64)
        np.maximum.at(commonest, classes.owners, sizes)
        recalls = GroupSums.of(right / sizes, classes.owners, count)
        negatives, positives, twice_right = self.pairs or RankedPairs.of(self.ranking, count)
        figures = {
            "count": size,
            "accuracy": share(classes.totals(right, count), size),
            "balanced_accuracy": share((recalls.totals / (1 << SCALE)).astype(float), recalls.sizes.astype(float)),
            "baseline": share(commonest, size),
            "auc": share(twice_right, 2 * negatives * positives),
        }
        if of_class is None:
            return figures
        is_said, is_actual = predicted == of_class, truth == of_class
        said, actual, hits = (cells.totals(counts * each, count) for each in (is_said, is_actual, is_said & is_actual))
        return figures | {
            "precision": share(hits, said),
            "recall": share(hits, actual),
            "f1": share(2 * hits, said + actual),
        }

    def chart_data(self, target: str, schema: Schema) -> Confusion:
        assert schema.classes is not None
        size = self.class_count
        truth, predicted = np.divmod(self.cells.keys, size)
        cells = np.zeros((size + 1, size), np.int64)
        np.add.at(cells, (np.minimum(truth, size), predicted), self.cells.counts[0])
        return Confusion(target, schema.classes, cells)


def _ranking(judged: Judged) -> KeyCounts:
    """A probability's bits sort as it does, and leave two free for the truth. That spares a slow argsort."""
    count, owners, truth, answers = judged
    if not len(truth):
        return KeyCounts.none(2)
    words = answers.probabilities.view(np.uint64) << 2 | np.minimum(truth, 2).astype(np.uint8)
    if (owners[1:] < owners[:-1]).any():
        order = by_group(np.arange(len(owners)), owners)
        owners, words = owners[order], words[order]
    bounds = owners.searchsorted(np.arange(count + 1))
    sort_segments(words, bounds[:-1], np.diff(bounds))
    is_first = np.append(True, words[1:] != words[:-1])
    is_first[bounds[bounds < len(words)]] = True
    starts = np.flatnonzero(is_first)
    owners, words, sizes = owners[starts], words[starts], np.diff(starts, append=len(words))
    weights = [sizes * (words & 3 == label) for label in (0, 1)]
    return KeyCounts.of_sorted(owners, (words >> 2).view(np.float64), weights)


class ValueSums(NamedTuple):
    truths: GroupSums
    # The misses are halved, which keeps them finite.
    misses: GroupSums
    # For the scatter plot of one partition: some true values, their predictions, and how many rows have each such pair.
    dots: Array

    @staticmethod
    def of(judged: Judged) -> "ValueSums":
        count, owners, truth, (predicted, _) = judged
        misses = np.fmin(np.abs(predicted / 2 - truth / 2), sys.float_info.max)
        dots = _some(np.array([truth, predicted, np.ones(len(truth))])) if count == 1 else np.empty((3, 0))
        return ValueSums(GroupSums.of(truth, owners, count), GroupSums.of(misses, owners, count), dots)

    def merged(self, other: "ScoreSums") -> "ValueSums":
        assert isinstance(other, ValueSums)
        dots = _some(np.hstack([self.dots, other.dots]))
        return ValueSums(self.truths.merged(other.truths), self.misses.merged(other.misses), dots)

    def figures(self, of_class: int | None = None) -> dict[str, Array]:
        sizes, squared, spreads = self.truths.sizes, 4 * self.misses.squares, self.truths.spreads
        return {
            "count": sizes.astype(np.int64),
            "rmse": roots(squared, sizes << 2 * SCALE),
            "mae": quotients(2 * self.misses.totals, sizes << SCALE),
            "r2": quotients(spreads - squared * sizes, spreads),
        }

    def chart_data(self, target: str, schema: Schema) -> Estimates:
        return Estimates(target, *self.dots)


ScoreSums = ClassSums | ValueSums


def score_sums(class_count: int, judged: Judged) -> ScoreSums:
    return ClassSums.of(class_count, judged) if class_count else ValueSums.of(judged)


def merged(some: ScoreSums, others: ScoreSums) -> ScoreSums:
    return some.merged(others)


def score_columns(class_count: int | None, names_class: bool = False) -> list[Column]:
    names = ["accuracy", "balanced_accuracy", "baseline", *(["auc"] if class_count == 2 else [])]
    names += ["precision", "recall", "f1"] if names_class else []
    return [
        Column("count", BIGINT),
        *(Column(name, DOUBLE) for name in (("rmse", "mae", "r2") if class_count is None else names)),
    ]


def score_arrays(sums: ScoreSums, class_count: int | None, of_class: int | None) -> list[pa.Array]:
    """In the `score_columns` for that count, with a row for each partition."""
    figures = sums.figures(of_class)
    return [defined(figures[name]) for name, _ in score_columns(class_count, of_class is not None)]


def share(parts: Array, wholes: Array) -> Array:
    """NaN for a share of nothing."""
    with np.errstate(invalid="ignore"):
        return np.divide(parts, wholes)


def _some(dots: Array) -> Array:
    if dots.shape[1] <= MOST_DOTS:
        return dots
    from mql.kernels.sketches import RowSample, row_hashes

    hashes = row_hashes(dots[:1], dots[1], 0)
    sample = RowSample.of(hashes, dots[:2], MOST_DOTS)
    # A pair that is kept to the end is kept in every part, so its count is exact.
    kept = np.flatnonzero(hashes <= sample.hashes[-1])
    return np.vstack([sample.values, np.bincount(np.searchsorted(sample.hashes, hashes[kept]), dots[2, kept])])


def score_partitions(
    labelled: LabelledRows, class_count: int, judge: Callable[[Job, pa.Table], tuple[Array, Answers]]
) -> ScoreSums:
    """`judge` gives the truth and the predictions for a block."""
    dataset, inventory, keys = labelled
    count = len(keys.partitions.bounds) - 1
    if not keys.columns and dataset.can_coalesce(GROWTH * inventory.nbytes):

        def at_once(site: Workspace, block: pa.Table) -> ScoreSums:
            owners = np.arange(count).repeat(np.diff(keys.partitions.bounds))
            sums = score_sums(class_count, Judged(count, owners, *judge(site.job, with_target(block))))
            if isinstance(sums, ValueSums):
                return sums
            return sums._replace(ranking=KeyCounts.none(2), pairs=RankedPairs.of(sums.ranking, count))

        return dataset.coalesce("scoring", at_once)

    def sums_of(site: Workspace, block: pa.Table) -> ScoreSums:
        owners = keys.numbers(site, block := with_target(block)).astype(np.int64)
        return score_sums(class_count, Judged(count, owners, *judge(site.job, block)))

    if class_count != 2:
        return dataset.fold("scoring", sums_of, merged)

    # There may be as many probabilities as rows, so they are kept in blocks too, and ranked in later passes.
    def score(site: Workspace, block: pa.Table) -> tuple[pa.Table, ClassSums]:
        sums = sums_of(site, block)
        assert isinstance(sums, ClassSums)
        owners, keys, (negatives, positives) = sums.ranking
        columns = {"owner": owners, "level": keys.astype(np.float64), "negatives": negatives, "positives": positives}
        return pa.table({name: from_numpy(own) for name, own in columns.items()}), sums._replace(
            ranking=KeyCounts.none(2)
        )

    levels, sums = dataset.map_blocks("scoring", score, ClassSums.merged)
    return sums._replace(pairs=_pairs(levels, count)) if sum(levels.sizes) else sums


def _pairs(levels: Dataset, partitions: int) -> RankedPairs:
    """By a sample sort into ranges of probabilities."""
    marks = np.sort(
        np.concatenate(
            levels.scan("ranking", lambda _, table: np.sort(to_numpy(table["level"]))[::_LEVELS_A_MARK].copy())
        )
    )
    bounds = marks[:: max(int(levels.capacity / BYTES_A_LEVEL / _LEVELS_A_MARK), 1)]

    def deal(_: Workspace, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        return by_place(table, np.searchsorted(bounds, to_numpy(table["level"])), len(bounds) + 1)

    def rank(_: Workspace, table: pa.Table) -> KeyCounts:
        """Only the partitions that the range has, so that all the ranges together are no larger than the levels."""
        owners, keys, *counts = map(to_numpy, table.columns)
        pairs = np.array(RankedPairs.of(KeyCounts.of(owners, keys, counts), partitions))
        present = np.flatnonzero(pairs.any(axis=0))
        return KeyCounts(present, present, pairs[:, present])

    def then(lower: RankedPairs, higher: KeyCounts) -> RankedPairs:
        return lower.then(RankedPairs(*(higher.totals(each, partitions) for each in higher.counts)))

    ranges = levels.shuffle("ranking", deal, len(bounds) + 1).scan("ranking", rank)
    return reduce(then, ranges, RankedPairs.of(KeyCounts.none(2), partitions))
