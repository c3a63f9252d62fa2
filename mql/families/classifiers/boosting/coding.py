"""Values as byte codes. Code 0 is for a missing value, and for a category that is too rare to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mql.kernels.job import Array, Job
from mql.kernels.trees.model import Bins
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.schema import Schema

if TYPE_CHECKING:
    from mql.kernels.sketches import DistinctSketch, RowSample

MOST_CODES = 255
# An attribute with more categories than a byte holds gets several columns, up to so many.
MOST_COLUMNS = 16
SAMPLE_ROWS = 1 << 15
# A number gets no more bins than it could fill with so many rows each, though always the fewest.
_ROWS_IN_BIN, _FEWEST_BINS = 8, 64
_CHOOSING = "choosing thresholds"


@dataclass(frozen=True)
class Coding:
    schema: Schema
    # For each column of codes: its attribute, and what its codes from 1 on stand for. For a number that is the largest
    # value of each bin, ending in infinity, and for a category it is its place in the schema.
    attributes: Array
    tops: Sequence[Array]

    @staticmethod
    def of(survey: "ColumnSurvey", schema: Schema, size: int, fewest_in_category: int) -> "Coding":
        columns, most = list[tuple[int, Array]](), min(max(size // _ROWS_IN_BIN, _FEWEST_BINS), MOST_CODES)
        for at, (attribute, found) in enumerate(zip(schema.attributes, survey.columns, strict=True)):
            if isinstance(found, np.ndarray):
                common = np.argsort(-found, kind="stable")[: MOST_COLUMNS * MOST_CODES]
                common = common[found[common] >= fewest_in_category].astype(np.float64)
                starts = range(0, max(len(common), 1), MOST_CODES)
                columns += [(at, np.sort(common[start : start + MOST_CODES])) for start in starts]
            else:
                is_number = attribute.kind in ("number", "float")
                columns.append((at, _tops(found, survey.sample.values[at], most, is_number)))
        return Coding(schema, np.array([at for at, _ in columns]), [tops for _, tops in columns])

    @cached_property
    def is_category(self) -> Array:
        return np.array([self.schema.attributes[at].is_category for at in self.attributes])

    @property
    def starts(self) -> Array:
        return np.cumsum([0, *(len(tops) + 1 for tops in self.tops)])

    def codes(self, job: Job, values: Array) -> Array:
        """codes[column, row] for values[attribute, row]."""
        from mql.kernels.trees.binning import coded

        codes = np.empty((len(self.tops), values.shape[1]), np.uint8)

        def encode(column: int) -> None:
            at, table = self.attributes[column], self._tables[column]
            if isinstance(table, Bins):
                codes[column] = coded(job, table, values[at : at + 1])[0]
            else:
                codes[column] = table[np.fmin(values[at], len(table) - 1).astype(np.intp)]

        job.map("encoding rows", encode, range(len(codes)))
        return codes

    @cached_property
    def _tables(self) -> list[Bins | Array]:
        """For each column: a number's bins, or the code of each category and then that of a missing one."""
        tables = list[Bins | Array]()
        for at, tops in zip(self.attributes, self.tops, strict=True):
            if (categories := self.schema.attributes[at].categories) is None:
                tables.append(Bins(np.array([0, len(tops) + 1]), np.append(np.nan, tops), np.zeros(1, bool)))
            else:
                tables.append(table := np.zeros(len(categories) + 1, np.uint8))
                table[tops.astype(np.intp)] = np.arange(1, len(tops) + 1)
        return tables


def _tops(distinct: "DistinctSketch", sample: Array, most: int, is_number: bool) -> Array:
    from mql.kernels.trees.binning import quantiles

    values = distinct.ordered()
    if distinct.is_whole and len(values) <= most:
        tops = values[:-1]
    else:
        drawn = np.sort(sample[~np.isnan(sample)] + 0.0)
        tops = quantiles(drawn, most - 1)
        # Quantiles of the rows alone would leave few thresholds where one value fills most of the rows.
        values = np.union1d(values, drawn)
        tops = np.union1d(tops, quantiles(values, most - 1 - len(tops)))
        tops = tops[tops < values[-1]]
    if is_number:  # A new value between two known ones goes with the nearer.
        above = values[np.searchsorted(values, tops) + 1]
        with np.errstate(invalid="ignore"):
            middles = tops / 2 + above / 2
        tops = np.where((tops <= middles) & (middles < above), middles, tops)
    return np.append(tops, np.inf)


class ColumnSurvey(NamedTuple):
    """What the first pass learns, which depends neither on the order of the rows nor on their blocks."""

    # For each attribute: the rows of each category, or a number's distinct values.
    columns: "list[Array | DistinctSketch]"
    sample: "RowSample"
    # The least and the greatest target.
    low: float
    high: float

    @staticmethod
    def of(examples: TrainingSet) -> "ColumnSurvey":
        return examples.fold(_CHOOSING, _survey, ColumnSurvey.merged)

    def merged(self, other: "ColumnSurvey") -> "ColumnSurvey":
        columns = [
            one + two if isinstance(one, np.ndarray) else one.merged(two)  # type: ignore[arg-type]
            for one, two in zip(self.columns, other.columns, strict=True)
        ]
        return ColumnSurvey(
            columns, self.sample.merged(other.sample), min(self.low, other.low), max(self.high, other.high)
        )


def _survey(job: Job, examples: Examples) -> ColumnSurvey:
    from mql.kernels.sketches import DistinctSketch, RowSample

    def column(at: int) -> Array | DistinctSketch:
        values, known = examples.values[at], examples.schema.attributes[at].categories
        if known is None:
            return DistinctSketch.of(values, 4 * MOST_CODES)
        return np.bincount(values[~np.isnan(values)].astype(np.intp), minlength=len(known))

    columns = job.map(_CHOOSING, column, range(len(examples.values)))
    hashes, targets = examples.hashes_on_threads(job, _CHOOSING, 0), examples.targets.astype(np.float64, copy=False)
    sample = job.run(_CHOOSING, partial(RowSample.of, hashes, examples.values, SAMPLE_ROWS))
    return ColumnSurvey(columns, sample, float(targets.min(initial=np.inf)), float(targets.max(initial=-np.inf)))
