"""The passes before a tree grows, which choose its thresholds."""

from operator import add
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.sketches import RowSample, Values
from mql.kernels.trees.binning import EXACT_VALUES, QUANTILES, SAMPLE_ROWS, choose_bins
from mql.kernels.trees.model import Bins
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.sharded import ExampleShards

_STAGE = "choosing thresholds"


class Survey(NamedTuple):
    # A column of categories is given as their number.
    columns: list[Values | int]
    has_missing: Array
    # The least and the greatest target.
    ends: Array

    @staticmethod
    def of(job: Job, examples: Examples | ExampleShards) -> "Survey":
        return examples.fold(job, _STAGE, _survey, _merged)

    def bins(self, job: Job, examples: Examples | ExampleShards) -> Bins:
        if all(isinstance(column, int) or column.is_whole for column in self.columns):
            return choose_bins(self.columns, *np.empty((2, len(self.columns), 0)))
        sample, common = examples.fold(job, _STAGE, _sample, lambda *both: tuple(map(RowSample.merged, *both)))
        if len(common.hashes):  # A row that is common in the table is common in some part of it, but not the reverse.
            counts = examples.fold(job, _STAGE, lambda _, some: common.counts(some.hashes(0)), add)
            return choose_bins(self.columns, sample.values, common.values[:, counts * QUANTILES >= len(examples)])
        return choose_bins(self.columns, sample.values, common.values)


def _survey(job: Job, examples: Examples) -> Survey:
    def column(at: int) -> tuple[Values | int, bool]:
        values, known = examples.values[at], examples.schema.attributes[at].categories
        return Values.of(values, EXACT_VALUES) if known is None else len(known), np.isnan(values.min(initial=0))

    columns, has_missing = zip(*job.map(_STAGE, column, range(len(examples.values))), strict=True)
    return Survey(list(columns), np.array(has_missing), _ends(examples.targets))


def _merged(one: Survey, other: Survey) -> Survey:
    pairs = zip(one.columns, other.columns, strict=True)
    columns = [own.merged(more) if isinstance(own, Values) and isinstance(more, Values) else own for own, more in pairs]
    return Survey(columns, one.has_missing | other.has_missing, _ends(np.append(one.ends, other.ends)))


def _sample(job: Job, examples: Examples) -> tuple[RowSample, ...]:
    """Distinct rows at random, and those that are repeated so often that they deserve a quantile."""

    def draw() -> tuple[RowSample, ...]:
        ordered, run = np.sort(hashes := examples.hashes(0)), max(-(-len(examples) // QUANTILES) - 1, 0)
        repeated = ordered[run:][ordered[run:] == ordered[: len(ordered) - run]]
        rows = np.flatnonzero(np.isin(hashes, np.unique(repeated)))
        common = RowSample.of(hashes[rows], examples.values[:, rows], 2**62)
        return RowSample.of(hashes, examples.values, SAMPLE_ROWS, ordered), common

    return job.run(_STAGE, draw)


def _ends(targets: Array) -> Array:
    return np.array([targets.min(), targets.max()]) if len(targets) else targets
