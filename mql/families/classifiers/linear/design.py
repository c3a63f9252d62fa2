"""The design of linear models: their terms, found in two passes over the rows, and the sums of a pass over those.

Arrays have a leading axis of models, one for each set of a stack. A whole table is a stack of one.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from mql.errors import Error
from mql.kernels.bounds import owners_of
from mql.kernels.job import Array, Job, read_only
from mql.kernels.linear import (
    MOST_LOSS,
    TILE,
    NewtonSums,
    RowArrays,
    TermLayout,
    Tile,
    add_moments,
    add_rows,
    count_classes,
    fill_hessians,
    survey_column,
    totals,
)
from mql.kernels.rounding import differ_by_rounding
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.stacks import Stack

Summary = TypeVar("Summary")

# Each step of Newton's method solves so many equations, in a time that grows with their cube.
MOST_COEFFICIENTS = 2500
# Logistic regression starts from a fit on about so many rows, if the table has several times more.
SAMPLE_ROWS = 1 << 15
_SAMPLE_CELLS, _SAMPLES_A_TABLE = 1 << 21, 4
_ROWS_AT_ONCE = 1 << 14
# A thread's share of a pass is at least so many products.
_LEAST_SHARE = 1 << 21
_FITTING, _SURVEYING = "fitting", "measuring columns"
_NO_LABELS, _NO_TARGETS = read_only(np.empty(0, np.int32)), read_only(np.empty(0))


class ModelRows(NamedTuple):
    """The rows of some models, to be read in passes."""

    job: Job
    rows: TrainingSet | Stack
    # It has the models' categories and classes, but not always their rows.
    outline: Stack
    sizes: Array

    @staticmethod
    def of(job: Job, rows: TrainingSet | Stack) -> "ModelRows":
        if isinstance(rows, Stack):
            return ModelRows(job, rows, rows, rows.sizes)
        outline = Stack.of(Examples(rows.schema, np.empty((rows.schema.width, 0)), _NO_TARGETS))
        return ModelRows(job, rows, outline, np.array([len(rows)]))

    def fold(
        self, stage: str, work: Callable[[Job, Stack], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        if isinstance(self.rows, Stack):
            return work(self.job, self.rows)
        return self.rows.fold(stage, lambda job, examples: work(job, Stack.of(examples)), merge)

    def sample_size(self) -> int:
        """0 unless a model is large enough to start from a sample. Such a model must be learnt alone."""
        wanted = min(SAMPLE_ROWS, _SAMPLE_CELLS // (len(self.outline.values) + 1))
        return wanted if self.outline.class_count and self.sizes.max() >= _SAMPLES_A_TABLE * wanted else 0


class _Survey(NamedTuple):
    # [model, attribute and then the target]: the range of a number's finite values.
    lows: Array
    highs: Array
    # As in `Design`.
    counts: Array
    class_sizes: Array

    @staticmethod
    def of(starts: Array, job: Job, stack: Stack) -> "_Survey":
        rows, classes, slots = _arrays(stack), max(stack.class_count, 1), [*np.diff(starts).tolist(), 2]
        ranges, class_sizes = np.zeros((len(slots), len(stack), 2)), stack.sizes[:, None]
        if stack.class_count:
            count_classes(rows.labels, rows.bounds, class_sizes := np.zeros((len(stack), classes), np.int64))

        def survey(at: int) -> Array:
            counts, is_category = np.zeros((len(stack), slots[at], classes), np.int64), at in stack.codes
            survey_column(_column(rows, at), is_category, rows.labels, rows.bounds, ranges[at], counts)
            if not is_category:
                counts[:, 0] = class_sizes - counts[:, 1]
            return counts

        counts = job.map(_SURVEYING, survey, range(len(slots) - bool(stack.class_count)))[: len(rows.values)]
        return _Survey(ranges[..., 0].T, ranges[..., 1].T, np.concatenate(counts, axis=1), class_sizes)

    def merged(self, other: "_Survey") -> "_Survey":
        lows, highs = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        return _Survey(lows, highs, self.counts + other.counts, self.class_sizes + other.class_sizes)


class Derivatives(NamedTuple):
    """Of each model's loss, which is the sum of squares or minus the log-likelihood. The gradient points downhill."""

    loss: Array
    gradient: Array
    hessian: Array


class Design(NamedTuple):
    layout: TermLayout
    # [model, attribute and then the target]: a number's mean. Its scale, a power of two, brings it within 1 of that.
    means: Array
    # The rows by [model, slot, class], and by [model, class]. Regression has one class here.
    counts: Array
    class_sizes: Array
    # Each model's number of terms. In the three arrays below, those of fewer terms are padded.
    widths: Array
    # [model, term]: its attribute, or -1 for the intercept; its deviation if it is a number, or else 1; and its value
    # in a row where all the numbers are 0 and all the categories are references.
    owners: Array
    spreads: Array
    at_zero: Array

    @staticmethod
    def of(rows: ModelRows) -> tuple["Design", ModelRows | None]:
        """With a sample of a large table of classes."""
        outline, sizes = rows.outline, rows.sizes[:, None]
        is_category = np.array([one.is_category for one in outline.schema.attributes])
        _check_size(outline, np.where(is_category, outline.category_counts - 1, 1))
        starts = np.cumsum([0, *(outline.codes[at].shape[1] + 1 if own else 2 for at, own in enumerate(is_category))])
        lows, highs, counts, class_sizes = rows.fold(_SURVEYING, partial(_Survey.of, starts), _Survey.merged)
        is_blank, slot_sizes = lows > highs, counts.sum(axis=2)
        lows, highs = np.where(is_blank, 0, lows), np.where(is_blank, 0, highs)
        varies = ~differ_by_rounding(lows, highs)
        terms, is_coded = _number_terms(starts, slot_sizes, varies[:, :-1])
        _check_size(outline, np.add.reduceat(terms >= 0, starts[:-1], axis=1))

        scales = np.where(varies, np.ldexp(0.5, -np.frexp(highs / 2 - lows / 2)[1].clip(-1000)), 1)
        wanted, factors = rows.sample_size(), np.where(varies, scales, 0)
        measure = partial(_Moments.of, factors.T.copy(), (lows * factors).T.copy(), wanted / sizes.max(), 2 * wanted)
        cells, drawn, _ = rows.fold(_SURVEYING, measure, _Moments.merged)
        sums, squares = totals(cells).T
        offsets = sums / np.maximum(np.hstack([sizes - slot_sizes[:, starts[1:] - 1], sizes]), 1)
        means = ((lows * scales + offsets) / scales).clip(lows, highs)
        deviations, centres = np.sqrt(np.maximum(squares - sums * offsets, 2.0**-52) / sizes), means * scales
        places = (class_sizes[:, : outline.class_count] > 0).cumsum(axis=1) - 2
        arrays = is_category, starts, terms, is_coded, scales, centres, places
        layout = TermLayout(*map(np.ascontiguousarray, arrays))

        widths = 1 + np.count_nonzero(terms >= 0, axis=1)
        owners, spreads, at_zero = (np.full((len(widths), widths.max()), blank) for blank in (-1, 1.0, 0.0))
        models, slots = np.nonzero(terms >= 0)
        owners[models, terms[models, slots]] = owners_of(starts)[slots]
        models, numbers = np.nonzero(varies[:, :-1])
        own = models, terms[models, starts[numbers]]
        spreads[own], at_zero[own], at_zero[:, 0] = deviations[models, numbers], -centres[models, numbers], 1
        design = Design(layout, means, counts, class_sizes, widths, owners, spreads, at_zero)
        return design, _joined(rows.job, drawn or [])

    def derivatives(
        self, rows: ModelRows, models: Array, coefficients: Array, gains: Array | None = None, with_hessian: bool = True
    ) -> Derivatives:
        """One pass for some models of one width, at coefficients[model, score * width + term].

        With `gains` it is least squares, and no residual times its model's gain may be beyond 1.
        """
        shaped = np.ascontiguousarray(coefficients).reshape(len(models), -1, self.widths[models[0]])
        work = partial(_sums, self.layout, models, shaped, np.zeros(len(models)) if gains is None else gains)
        cells = rows.fold(_FITTING, partial(work, with_hessian), _added)
        loss, gradient = totals(cells.loss), totals(cells.gradient).reshape(coefficients.shape)
        hessian = np.empty((len(models), *2 * [coefficients.shape[1] if with_hessian else 0]))
        if with_hessian:
            fill_hessians(cells.hessian, hessian.reshape(*shaped.shape, *shaped.shape[1:]))
        if gains is None:
            return Derivatives(loss * MOST_LOSS, gradient, hessian)
        return Derivatives(loss / gains**2, gradient / gains[:, None], hessian)


def _sums(
    layout: TermLayout, models: Array, coefficients: Array, gains: Array, with_hessian: bool, job: Job, stack: Stack
) -> NewtonSums:
    (_, count, width), rows, size = coefficients.shape, _arrays(stack), len(stack.targets)
    blocks = count * (count + 1) // 2 if with_hessian else 0

    def add_share(bounds: Array) -> NewtonSums:
        shapes = (), (count, width), (blocks, width, width)
        cells = NewtonSums(*[np.zeros((len(models), *shape, 2), np.int64) for shape in shapes])
        tile = Tile.of(len(rows.values), count)
        add_rows(rows._replace(bounds=bounds), layout, models, coefficients, gains, tile, cells, job.cancelled)
        return cells

    shares = [rows.bounds]
    if len(stack) == 1:
        least = max(_LEAST_SHARE // (count * (len(rows.values) + 1)) ** 2, TILE)
        # Each share has sums of its own, so a model of many terms may have to do with fewer threads.
        least = max(least, int(size * 16 * blocks * width**2 / job.capacity))
        shares = list(np.array(job.ranges(size, least)))
    return reduce(_added, job.map(_FITTING, add_share, shares))


class _Moments(NamedTuple):
    cells: Array
    # The rows of the lowest hashes. Equal rows are drawn together, and if that makes too many, none are kept.
    sample: list[Examples] | None
    most: int

    @staticmethod
    def of(scales: Array, centres: Array, share: float, most: int, job: Job, stack: Stack) -> "_Moments":
        """From scales[column, model], which is 0 where a column does not vary."""
        rows, columns = _arrays(stack), np.flatnonzero(scales.any(axis=1)).tolist()

        def measure(start: int) -> _Moments:
            stop, cells = start + _ROWS_AT_ONCE, np.zeros((*scales.shape, 2, 2), np.int64)
            bounds = rows.bounds.clip(start, stop)
            for at in columns:
                add_moments(_column(rows, at), bounds, scales[at], centres[at], cells[at])
            some = Examples(stack.schema, stack.values[:, start:stop], stack.targets[start:stop])
            drawn = [some.take(np.flatnonzero(some.hashes(0) < np.uint64(share * 2.0**64)))] if share else []
            return _Moments(cells, drawn, most)

        none = _Moments(np.zeros((*scales.shape, 2, 2), np.int64), [], most)
        return reduce(_Moments.merged, job.map(_SURVEYING, measure, range(0, len(stack.targets), _ROWS_AT_ONCE)), none)

    def merged(self, other: "_Moments") -> "_Moments":
        sample = None if self.sample is None or other.sample is None else self.sample + other.sample
        return _Moments(
            self.cells + other.cells, None if sum(map(len, sample or [])) > self.most else sample, self.most
        )


def _number_terms(starts: Array, sizes: Array, varies: Array) -> tuple[Array, Array]:
    """`TermLayout.terms` and `TermLayout.is_coded`, from the rows in each slot and the numbers that vary."""
    has_term, models, firsts = sizes > 0, np.arange(len(sizes)), starts[:-1]
    for start, stop in pairwise(starts.tolist()):
        # The commonest category is the reference. With no category at all, being missing tells nothing.
        known = sizes[:, start : stop - 1]
        has_term[:, stop - 1] &= known.any(axis=1)
        if known.size:
            has_term[models, start + known.argmax(axis=1)] = False
    numbers = varies.cumsum(axis=1)
    terms = np.where(has_term, numbers[:, -1:] + has_term.cumsum(axis=1), -1)
    terms[:, firsts] = np.where(varies, numbers, terms[:, firsts])
    return terms, np.logical_or.reduceat(has_term, firsts, axis=1)


def _check_size(stack: Stack, widths: Array) -> None:
    """Of the terms by [model, attribute]."""
    scores = max(stack.class_count - 1, 1)
    sizes = scores * (1 + widths.sum(axis=1))
    if sizes[model := (sizes > MOST_COEFFICIENTS).argmax()] > MOST_COEFFICIENTS:
        widest = int(widths[model].argmax())
        hint = "predict from fewer columns, with OF"
        if widths[model, widest] > 2:
            hint = f"leave {stack.schema.attributes[widest].name} out of OF, or merge its rare categories"
        raise Error(
            f"a linear model would have {sizes[model]:,} coefficients, and {MOST_COEFFICIENTS:,} is the most",
            f"{hint}{'; merge rare classes' if scores > 1 else ''}; or use another method",
            code="limit",
        )


def _arrays(stack: Stack) -> RowArrays:
    values, own = read_only(np.ascontiguousarray(stack.values)), read_only(np.ascontiguousarray(stack.targets))
    labels, targets = (own, _NO_TARGETS) if stack.class_count else (_NO_LABELS, own)
    return RowArrays(values, labels, targets, stack.bounds)


def _column(rows: RowArrays, at: int) -> Array:
    return rows.values[at] if at < len(rows.values) else rows.targets


def _added(some: NewtonSums, others: NewtonSums) -> NewtonSums:
    return NewtonSums(*map(np.add, some, others))


def _joined(job: Job, parts: Sequence[Examples]) -> ModelRows | None:
    if not sum(map(len, parts)):
        return None
    values, targets = np.hstack([part.values for part in parts]), np.hstack([part.targets for part in parts])
    return ModelRows.of(job, Stack.of(Examples(parts[0].schema, values, targets)))
