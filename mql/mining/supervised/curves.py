"""CURVE: how well the probability of one class ranks the rows (gains and ROC), and whether it is true (calibration)."""

from collections.abc import Sequence

import numpy as np

from mql.data.arrow import defined, from_numpy
from mql.data.types import BIGINT, DOUBLE, Column
from mql.errors import Error
from mql.kernels.job import Array, Job
from mql.mining.supervised.scores import BYTES_A_LEVEL, Judged, KeyCounts, share
from mql.mining.supervised.sums import GroupSums
from mql.mining.supervised.trials import Assess, Assessment, Trials

_TENTHS = np.arange(11) / 10
# For each partition and range of probability: the sums of its probabilities, and its rows of the class.
_Ranges = tuple[GroupSums, Array]


def _ranking(job: Job, trials: Trials) -> KeyCounts:
    """The misses and the hits of each distinct probability. The keys are negated, so the highest comes first."""
    request, most = trials.request, job.memory_limit / BYTES_A_LEVEL

    def count(judged: Judged) -> KeyCounts:
        is_hit = judged.truth == request.of_class
        return KeyCounts.of(judged.owners, -judged.answers.probabilities, [~is_hit, is_hit])

    def merge(some: KeyCounts, others: KeyCounts) -> KeyCounts:
        if len((both := some.merged(others)).keys) > most:
            message = "the rows have too many distinct probabilities to rank within memory_limit"
            raise Error(message, "score fewer rows, with SAMPLE, or SET memory_limit higher", code="memory")
        return both

    return trials.fold(job, request.answers, count, merge)


def gains(job: Job, trials: Trials) -> list[Assessment]:
    """Each decile has exactly a tenth of the rows. Rows that tie across a boundary are shared out in proportion."""
    ranking = _ranking(job, trials)
    rows, hits = ranking.counts.sum(axis=0), ranking.counts[1]
    sizes = ranking.totals(rows, trials.partitions)
    totals, deciles = sizes[sizes > 0, None], np.arange(1, 11)
    # In tenths of a row, and through all the partitions: where each decile ends, and where each level does.
    ends, through = 10 * (totals.cumsum(axis=0) - totals) + deciles * totals, 10 * rows.cumsum()
    last = through.searchsorted(ends)
    inside, after = ends - through[last] + 10 * rows[last], ranking.running(hits)[last]
    reached = np.where(ends == through[last], after, hits[last] / (10 * rows[last]) * inside + (after - hits[last]))
    gain = share(reached, reached[:, -1:])
    figures = [(totals / 10).repeat(10), np.diff(reached, prepend=0), gain, gain * 10 / deciles]
    columns = [from_numpy(np.tile(deciles, len(totals))), *(defined(own.ravel()) for own in figures)]
    return Assessment.each(columns, 10 * (sizes > 0))


def roc(job: Job, trials: Trials) -> list[Assessment]:
    ranking, count = _ranking(job, trials), trials.partitions
    rates = (share(ranking.running(own), ranking.totals(own, count)[ranking.owners]) for own in ranking.counts)
    columns = [from_numpy(-ranking.keys.astype(np.float64)), *map(defined, rates)]
    return Assessment.each(columns, np.bincount(ranking.owners, minlength=count))


def calibration(job: Job, trials: Trials) -> list[Assessment]:
    """A range holds its lower bound, and the last also holds 1."""
    request, count = trials.request, 10 * trials.partitions

    def add_up(judged: Judged) -> _Ranges:
        probabilities = judged.answers.probabilities
        places = 10 * judged.owners + np.searchsorted(_TENTHS[1:-1], probabilities, side="right")
        hits = np.bincount(places[judged.truth == request.of_class], minlength=count)
        return GroupSums.of(probabilities, places, count), hits

    def merge(some: _Ranges, others: _Ranges) -> _Ranges:
        return some[0].merged(others[0]), some[1] + others[1]

    sums, hits = trials.fold(job, request.answers, add_up, merge)
    counts, tenths = sums.sizes.astype(np.int64), np.arange(count) % 10
    columns = [*map(from_numpy, (_TENTHS[tenths], _TENTHS[tenths + 1], counts))]
    columns += map(defined, (sums.means(), share(hits, counts)))
    return Assessment.each(columns, np.where(counts.reshape(-1, 10).any(axis=1), 10, 0))


def _doubles(names: str) -> list[Column]:
    return [Column(name, DOUBLE) for name in names.split()]


CURVES: dict[str, tuple[Sequence[Column], Assess]] = {
    "GAINS": ([Column("decile", BIGINT), *_doubles("count hits gain lift")], gains),
    "ROC": (_doubles("threshold false_positive_rate true_positive_rate"), roc),
    "CALIBRATION": ([*_doubles("low high"), Column("count", BIGINT), *_doubles("predicted observed")], calibration),
}
