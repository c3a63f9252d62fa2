"""Values as byte codes. Code 0 is for a missing value, and for a category that is too rare to learn from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job, read_only
from mql.kernels.links import ranges
from mql.kernels.segments import sort_segments
from mql.kernels.trees.model import Bins
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import Stack

if TYPE_CHECKING:
    from mql.kernels.sketches import DistinctSketch, RowSample

MOST_CODES = 255
# An attribute with more categories than a byte holds gets several columns, up to so many.
MOST_COLUMNS = 16
SAMPLE_ROWS = 1 << 15
# A number gets no more bins than it could fill with so many rows each, though always the fewest.
_ROWS_IN_BIN, _FEWEST_BINS = 8, 64
_CHOOSING, _ENCODING = "choosing thresholds", "encoding rows"


class SortedValues(NamedTuple):
    """A number's distinct values, in order within each set."""

    sets: Array
    values: Array
    # How many of the rows drawn have each. Those are distinct rows, and in a small set they are all of them.
    counts: Array

    @staticmethod
    def of(sets: Array, ordered: Array) -> "SortedValues":
        is_known = ~np.isnan(ordered)
        sets, ordered = sets[is_known], ordered[is_known]
        is_first = np.ones(len(ordered) + 1, bool)
        is_first[1:-1] = (ordered[1:] != ordered[:-1]) | (sets[1:] != sets[:-1])
        firsts = np.flatnonzero(is_first)
        return SortedValues(sets[firsts[:-1]], ordered[firsts[:-1]], np.diff(firsts))


# Of one attribute: a number's values, or the rows[set, category].
AttributeSurvey = SortedValues | Array


@dataclass(frozen=True)
class Coding:
    """That of one model, or of several. One that has fewer columns than another ends in columns of no category."""

    # [model, column of codes]
    attributes: Array
    is_category: Array
    # A column's codes stand for tops[starts[model, column] : starts[model, column + 1]], of which the first is NaN.
    # For a number they are the largest value of each bin, ending in infinity, and for a category its own code.
    starts: Array
    tops: Array

    @staticmethod
    def of(schema: Schema, surveys: Iterable[AttributeSurvey], sizes: Array, fewest_in_category: Array) -> "Coding":
        """`sizes` are the rows of each model."""
        most, models = np.clip(sizes // _ROWS_IN_BIN, _FEWEST_BINS, MOST_CODES), np.arange(len(sizes))
        widths, firsts, found = np.zeros(len(sizes), np.int64), [], []
        for attribute, survey in zip(schema.attributes, surveys, strict=True):
            firsts.append(widths)
            if isinstance(survey, SortedValues):
                sets, tops = _tops(survey, most, attribute.kind in ("number", "float"))
                found += [(sets, widths[sets], tops), (models, widths, np.full(len(sizes), np.inf))]
                widths = widths + 1
            else:
                ranks = np.argsort(-survey, axis=1, kind="stable").argsort(axis=1)
                is_common = (ranks < MOST_COLUMNS * MOST_CODES) & (survey >= fewest_in_category[:, None])
                sets, categories = np.nonzero(is_common)
                found.append((sets, widths[sets] + ranks[is_common] // MOST_CODES, categories.astype(np.float64)))
                widths = widths + np.maximum(-(-is_common.sum(axis=1) // MOST_CODES), 1)
        sets, columns, tops = map(np.concatenate, zip(*found, strict=True))
        is_first = np.zeros((len(sizes), widths.max()), bool)
        is_first[models, firsts] = True
        attributes, slots = is_first.cumsum(axis=1) - 1, sets * is_first.shape[1] + columns
        lengths = np.bincount(slots, minlength=is_first.size).reshape(is_first.shape)
        coding = Coding.joined(schema, attributes, lengths, tops[slots.argsort(kind="stable")])
        coding.is_category[np.arange(is_first.shape[1]) >= widths[:, None]] = True
        return coding

    @staticmethod
    def joined(schema: Schema, attributes: Array, lengths: Array, tops: Array) -> "Coding":
        """From the tops of the codes from 1 on, end to end, and their lengths[model, column]."""
        ends = (lengths + 1).cumsum().reshape(lengths.shape)
        starts = np.column_stack([np.append(0, ends[:-1, -1]), ends])
        is_category = np.array([one.is_category for one in schema.attributes])[attributes]
        return Coding(attributes, is_category, starts, np.insert(tops, lengths.cumsum() - lengths.ravel(), np.nan))

    def only(self, models: slice) -> "Coding":
        return Coding(self.attributes[models], self.is_category[models], self.starts[models], self.tops)

    @cached_property
    def columns(self) -> list[Array]:
        """Of the only model: each column's tops, for the codes from 1 on."""
        return [self.tops[start + 1 : stop] for start, stop in pairwise(self.starts[0].tolist())]

    def codes(self, job: Job, values: Array, bounds: Array | None = None) -> Array:
        """codes[column, row] for values[attribute, row]. Model m has the rows from bounds[m] up to bounds[m + 1]."""
        from mql.kernels.boosting.routing import encode_sets
        from mql.kernels.trees.binning import coded

        codes = np.empty((self.attributes.shape[1], values.shape[1]), np.uint8)

        def encode(column: int) -> None:
            at, table = self.attributes[0, column], self._tables[column]
            if isinstance(table, Bins):
                codes[column] = coded(job, table, values[at : at + 1])[0]
            else:
                codes[column] = table[np.fmin(values[at], len(table) - 1).astype(np.intp)]

        if bounds is None:
            job.map(_ENCODING, encode, range(len(codes)))
        else:
            tables = self.attributes, self.is_category, self.starts, self.tops
            job.run(_ENCODING, partial(encode_sets, *tables, read_only(np.ascontiguousarray(values)), bounds, codes))
        return codes

    @cached_property
    def _tables(self) -> list[Bins | Array]:
        """For each column: a number's bins, or the code of each category and then that of all later ones."""
        tables = list[Bins | Array]()
        for is_category, tops in zip(self.is_category[0], self.columns, strict=True):
            if is_category:
                tables.append(table := np.zeros(int(tops.max(initial=0)) + 2, np.uint8))
                table[tops.astype(np.intp)] = np.arange(1, len(tops) + 1)
            else:
                tables.append(Bins(np.array([0, len(tops) + 1]), np.append(np.nan, tops), np.zeros(1, bool)))
        return tables


def _tops(survey: SortedValues, most: Array, is_number: bool) -> tuple[Array, Array]:
    """The thresholds between at most so many bins in each set, and before them their sets."""
    sets, values, counts = survey
    bounds = sets.searchsorted(np.arange(len(most) + 1))
    has_many = np.diff(bounds) > most
    is_top = ~has_many[sets]
    if has_many.any():
        below = bounds_of(counts)
        is_top[below.searchsorted(_quantiles(below[bounds], (most - 1) * has_many), "right") - 1] = True
        # Quantiles of the rows alone would leave few thresholds where one value fills most of the rows.
        is_top[_quantiles(bounds, (most - 1 - np.bincount(sets[is_top], minlength=len(most))) * has_many)] = True
    places = np.flatnonzero(is_top[:-1] & (sets[:-1] == sets[1:]))
    tops, above = values[places], values[places + 1]
    if is_number:  # A new value between two known ones goes with the nearer.
        with np.errstate(invalid="ignore"):
            middles = tops / 2 + above / 2
        tops = np.where((tops <= middles) & (middles < above), middles, tops)
    return sets[places], tops


def _quantiles(bounds: Array, counts: Array) -> Array:
    """So many places, evenly spread, in each range that is not empty."""
    sizes = np.diff(bounds)
    counts = counts * (sizes > 0)
    sets = np.arange(len(sizes)).repeat(counts)
    return bounds[sets] + ranges(np.ones_like(counts), counts) * sizes[sets] // (counts[sets] + 1)


def survey_sets(stack: Stack) -> Iterator[AttributeSurvey]:
    hashes, owners = stack.hashes(0), stack.owners
    order = stack.within_sets(hashes.argsort())
    drawn = order[np.append(True, (np.diff(hashes[order]) != 0) | (np.diff(owners) != 0))]
    sets = owners[drawn]
    sizes = np.bincount(sets)
    for at, values in enumerate(stack.values):
        if at in stack.codes:
            known, shape = np.flatnonzero(~np.isnan(values)), stack.codes[at].shape
            cells = owners[known] * shape[1] + values[known].astype(np.intp)
            yield np.bincount(cells, minlength=stack.codes[at].size).reshape(shape)
        else:
            sort_segments(ordered := values[drawn] + 0.0, sizes.cumsum() - sizes, sizes)
            yield SortedValues.of(sets, ordered)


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

    def attributes(self) -> Iterator[AttributeSurvey]:
        for found, sample in zip(self.columns, self.sample.values, strict=True):
            if isinstance(found, np.ndarray):
                yield found[None]
                continue
            known = found.ordered()
            # Few values each get a bin, however many rows they have.
            ordered = np.sort(np.append(known, sample + 0.0)) if len(known) > _FEWEST_BINS else known
            own = SortedValues.of(np.zeros(len(ordered), np.uint8), ordered)
            own.counts[own.values.searchsorted(known)] -= 1
            yield own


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
