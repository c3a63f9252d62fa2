"""Least squares by the normal equations with iterative refinement, and logistic regression by Newton's method.

Coefficients here are those of the design's scaled terms. Classes that separate have no maximum-likelihood fit (Albert
and Anderson, 1984), and get a ridge penalty. Collinear terms have many fits, and get the smallest.

Models with as many terms and classes are fitted together, along a leading axis. So no matrix is padded, and a model is
rounded just as it would be alone.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from mql.families.classifiers.linear.design import Design, ModelRows
from mql.kernels.job import Array, Job
from mql.mining.supervised.stacks import thread_capacity

# On standardised numbers, and on categories as 0 and 1. It amounts to a normal prior with a deviation of 1.
_RIDGE = 1.0
_MOST_STEPS, _MOST_REFINEMENTS = 100, 5
# The last step changes no score by more than this, and leaves an error of about its square. Standard errors are
# from before that step. The looser bound saves a large table a pass.
_LAST_STEP, _LAST_STEP_OF_MANY, _LAST_STEP_OF_SAMPLE = 1e-7, 1e-3, 0.1
# For each row, a fall in the loss that is too small to go on for.
_FLAT = 1e-13
# An eigenvalue of the terms' correlations that is only rounding, and a share of its vector that is.
_SINGULAR, _UNINVOLVED = 1e-13, 1e-4
# The working memory for each cell of a Hessian, and for all the models that are fitted together.
_CELL_BYTES, _BYTES_AT_ONCE = 64, 1 << 23
_SOLVING = "solving"


class LinearFit(NamedTuple):
    # [model, score, term]. Regression has one score, and so has each class that has rows, but the reference.
    coefficients: Array
    # The same with the intercept moved from the means to 0, and their variances.
    estimates: Array
    variances: Array
    # [model, term]: whether the rows cannot tell it apart from others.
    is_collinear: Array
    # [model, term]: whether the classes separate by it.
    is_separating: Array
    # [model]: the rows, less the independent terms.
    degrees_of_freedom: Array


def fit(rows: ModelRows, design: Design, sample: ModelRows | None) -> LinearFit:
    """Of all the models. One of fewer scores or terms is padded with 0."""
    classes, (count, width) = rows.outline.class_count, design.owners.shape
    shape = count, classes - 1 if classes else 1, width
    flags = np.zeros((count, width), bool)
    whole = LinearFit(np.zeros(shape), np.zeros(shape), np.zeros(shape), flags, flags.copy(), np.zeros(count, np.int64))
    for models in _alike(rows.job, design, classes):
        group = _Group(rows, design, models)
        for padded, own in zip(whole, group.logistic(sample) if classes else group.least_squares(), strict=True):
            padded[tuple(map(slice, (None, *own.shape[1:])))][models] = own
    return whole


def _alike(job: Job, design: Design, classes: int) -> Iterator[Array]:
    """Models of one shape, as many at a time as the memory allows. One without a score needs no fit."""
    scores = np.count_nonzero(design.class_sizes, axis=1) - bool(classes)
    shapes, needs = scores * design.owners.shape[1] + design.widths, (np.maximum(scores, 1) * design.widths) ** 2
    job.check_memory(_CELL_BYTES * int(needs.max()), "leave out columns of many categories")
    for shape in np.unique(shapes[scores > 0]).tolist():
        models = np.flatnonzero(shapes == shape)
        step = max(int(min(_BYTES_AT_ONCE, thread_capacity(job)) / _CELL_BYTES / needs[models[0]]), 1)
        yield from (models[start : start + step] for start in range(0, len(models), step))


class _Collinearity(NamedTuple):
    # For each model, the dimension of its null space: of the changes to its coefficients that change no row's score.
    nullities: Array
    # [model, term]: whether those change it. The intercept is that at 0.
    is_collinear: Array
    # It is 0 for just one of the fits that are equally good: that of the smallest standardised coefficients.
    penalty: Array


class _Descent(NamedTuple):
    coefficients: Array
    hessian: Array
    # Whether the coefficients grow without end, and if so, in which direction.
    runs_away: Array
    direction: Array


class _Group:
    """Models with as many terms and scores."""

    def __init__(self, rows: ModelRows, design: Design, models: Array) -> None:
        self.job, self.rows, self.design, self.models = rows.job, rows, design, models
        self.sizes, self.width = rows.sizes[models], int(design.widths[models[0]])
        self.at_zero, self.spreads = design.at_zero[models, : self.width], design.spreads[models, : self.width]
        # So it turns each coefficient into a standardised one, and leaves the intercept out of every penalty.
        self.spreads[:, 0] = 0

    def least_squares(self) -> LinearFit:
        derivatives, count = partial(self.design.derivatives, self.rows), len(self.models)
        coefficients, errors, going = np.zeros((count, self.width)), np.zeros(count), np.arange(count)
        loss, gradient, gram = derivatives(self.models, coefficients, np.ones(count))
        collinearity = self.job.run(_SOLVING, partial(self._collinearity, gram, self.sizes))
        inverse = self.job.run(_SOLVING, partial(_inverse, gram + collinearity.penalty))
        # The normal equations lose digits, which passes over the residuals win back.
        for refinement in range(_MOST_REFINEMENTS):
            step = _times(_only(inverse, going), gradient)
            fall = _dot(step, gradient)
            coefficients[going] += step
            errors[going] = np.maximum(loss - fall, 0)
            if refinement:
                going, loss = going[fall > 1e-14 * loss], loss[fall > 1e-14 * loss]
            if not len(going):
                break
            gains = np.ldexp(0.5, -np.frexp(np.sqrt(errors[going] + 1e-6 * loss + 1e-28 * self.sizes[going]))[1])
            loss, gradient, _ = derivatives(self.models[going], coefficients[going], gains, with_hessian=False)
        freedom = self.sizes - self.width + collinearity.nullities
        inverse *= (errors / np.where(freedom > 0, freedom, np.nan))[:, None, None]
        return self._fit(coefficients, inverse[:, None], collinearity, np.zeros((count, self.width), bool))

    def logistic(self, sample: ModelRows | None) -> LinearFit:
        class_sizes, count = self.design.class_sizes[self.models], len(self.models)
        class_sizes = class_sizes[class_sizes > 0].reshape(count, -1)
        scores, everyone = class_sizes.shape[1] - 1, np.arange(count)
        origin = np.zeros((count, scores * self.width))
        origin[:, :: self.width] = np.log(class_sizes[:, 1:] / class_sizes[:, :1])
        least = _dot(-class_sizes.astype(float), np.log(class_sizes / self.sizes[:, None]))
        # Of more than two classes, each is drawn to the mean of all, so that the choice of reference changes nothing.
        between = np.eye(scores) - (1 / (scores + 1) if scores > 1 else 0)

        def ridge(some: Array) -> Array:
            return _kronecker(between, _RIDGE * self.spreads[some, None] ** 2 * np.eye(self.width))

        def collinearity_of(rows: ModelRows) -> _Collinearity:
            gram = self.design.derivatives(rows, self.models, np.zeros((count, self.width)), np.ones(count)).hessian
            return self.job.run(_SOLVING, partial(self._collinearity, gram, rows.sizes[self.models]))

        start, newton = origin, _Newton(self.rows, self.design, _LAST_STEP)
        # Terms that are independent in a sample are so in the table.
        collinearity = collinearity_of(sample or self.rows)
        if sample:
            collinearity = collinearity_of(self.rows) if collinearity.nullities.any() else collinearity
            rough = _Newton(sample, self.design, _LAST_STEP_OF_SAMPLE)
            start = rough.descend(self.models, origin, origin, least + math.inf, ridge(everyone)).coefficients
            newton = newton._replace(last_step=_LAST_STEP_OF_MANY)
        is_separating = self._lacking_a_class(scores + 1)
        is_ridged, penalty = is_separating.sum(axis=1) > 0, _kronecker(np.eye(scores), collinearity.penalty)
        penalty[is_ridged] = ridge(is_ridged)
        found = newton.descend(self.models, start, origin, least, penalty, may_separate=~is_ridged)
        del penalty
        if len(again := np.flatnonzero(found.runs_away & ~is_ridged)):
            pace = np.abs(found.direction[again]).reshape(len(again), scores, -1).max(axis=1) * self.spreads[again]
            is_separating[again] = pace >= 0.1 * pace.max(axis=1, keepdims=True)
            ridged = newton.descend(self.models[again], start[again], origin[again], least[again], ridge(again))
            found.coefficients[again], found.hessian[again] = ridged.coefficients, ridged.hessian
        inverse = self.job.run(_SOLVING, partial(_inverse, found.hessian)).reshape(count, *2 * (scores, self.width))
        covariances = np.ascontiguousarray(inverse.diagonal(axis1=1, axis2=3).transpose(0, 3, 1, 2))
        return self._fit(found.coefficients, covariances, collinearity, is_separating)

    def _fit(self, coefficients: Array, covariances: Array, found: _Collinearity, is_separating: Array) -> LinearFit:
        """From covariances[model, score, term, term]."""
        coefficients = coefficients.reshape(covariances.shape[:3])
        estimates, variances = coefficients.copy(), covariances.diagonal(axis1=2, axis2=3).copy()
        estimates[..., 0] = _times(coefficients, self.at_zero) + self.design.layout.centres[self.models, -1:]
        variances[..., 0] = _times(_times(covariances, self.at_zero[:, None]), self.at_zero)
        freedom = self.sizes - self.width + found.nullities
        return LinearFit(coefficients, estimates, variances, found.is_collinear, is_separating, freedom)

    def _lacking_a_class(self, classes: int) -> Array:
        """The terms of attributes with a category in which some class has no row, which is enough for separation."""
        layout, seen = self.design.layout, np.count_nonzero(self.design.counts[self.models], axis=2)
        lacks = np.logical_or.reduceat((seen > 0) & (seen < classes), layout.starts[:-1], axis=1)
        owners = self.design.owners[self.models, : self.width]
        return np.take_along_axis(lacks & layout.is_coded[self.models], owners, axis=1) & (owners >= 0)

    def _collinearity(self, gram: Array, sizes: Array) -> _Collinearity:
        found = _Collinearity(np.zeros(len(gram), np.int64), np.zeros(gram.shape[:2], bool), np.zeros(gram.shape))
        for some, null in _null_spaces(gram, sizes):
            spreads, at_zero = self.spreads[some, :, None], self.at_zero[some, None]
            found.nullities[some], found.is_collinear[some] = null.shape[2], null.any(axis=2)
            found.is_collinear[some, 0] = (abs(at_zero @ null) > 1e-6 * (abs(at_zero) @ abs(null))).any(axis=(1, 2))
            directions = spreads * np.linalg.qr(spreads * null)[0]
            found.penalty[some] = self.sizes[some, None, None] * directions @ directions.swapaxes(1, 2)
        return found


class _Newton(NamedTuple):
    rows: ModelRows
    design: Design
    last_step: float

    def descend(
        self, models: Array, start: Array, best: Array, least: Array, penalty: Array, may_separate: Array | None = None
    ) -> _Descent:
        """Wherever a loss is above the `least` so far, its model goes back half the way to the `best` so far.

        The models step together, and each leaves the arrays when it has ended.
        """
        count, width, sizes = len(models), self.design.widths[models[0]], self.rows.sizes[models]
        found = _Descent(np.empty(start.shape), np.empty(penalty.shape), np.empty(count, bool), np.empty(start.shape))
        going, coefficients, step, earlier = np.arange(count), start, start - best, np.full(count, math.inf)
        # One row on the wrong side would cost log 2.
        floor = np.full(count, -math.inf) if may_separate is None else np.where(may_separate, math.log(2), -math.inf)
        for steps_left in reversed(range(_MOST_STEPS)):
            loss, gradient, hessian = self.design.derivatives(self.rows, models[going], coefficients)
            is_separated, pull = loss < floor, _times(penalty, coefficients)
            loss, gradient = loss + _dot(pull, coefficients) / 2, gradient - pull
            hessian += penalty
            has_risen = ~is_separated & (loss > least + 1e-10 * sizes)
            best, least = np.where(has_risen[:, None], best, coefficients), np.where(has_risen, least, loss)
            # NaN stands for no step, and fails each test below.
            new, ready = np.full(gradient.shape, math.nan), (~(is_separated | has_risen)).nonzero()[0]
            new[ready] = self.rows.job.run(_SOLVING, partial(_solve, _only(hessian, ready), gradient[ready]))
            fall, reach = _dot(new, gradient), abs(new).reshape(len(new), -1, width).sum(axis=2).max(axis=1)
            coefficients = np.where(has_risen[:, None], (coefficients + best) / 2, coefficients + new)
            # Near a minimum each fall is about the square of the last. Under separation it is over a third of it.
            has_stalled = (earlier / 10 < fall) & (fall < _FLAT * np.maximum(sizes, 100))
            has_converged, has_step = (reach < self.last_step) | has_stalled, ~np.isnan(fall)
            step, earlier = np.where(has_step[:, None], new, step), np.where(has_step, fall, earlier)
            goes_on = (has_step | has_risen) & ~has_converged & (steps_left > 0)
            if goes_on.all():
                continue
            ended = (~goes_on).nonzero()[0]
            runs_away = ~has_converged | has_stalled & (reach > 0.1)
            direction = np.where(is_separated[:, None], best, step)
            last = np.where(has_converged[:, None], coefficients, best), hessian, runs_away, direction
            for whole, own in zip(found, last, strict=True):
                whole[going[ended]] = _only(own, ended)
            if not goes_on.any():
                break
            state = going, coefficients, step, earlier, best, least, penalty, floor, sizes
            going, coefficients, step, earlier, best, least, penalty, floor, sizes = [own[goes_on] for own in state]
        return found


def _null_spaces(gram: Array, sizes: Array) -> Iterator[tuple[Array, Array]]:
    """For each dimension but 0: the models that have it, and their null spaces as [model, term, direction]."""
    (scaled, lengths), width = _equilibrated(gram), gram.shape[1]
    # Each row's product was rounded, which tells most in a term that is small on nearly all rows.
    rounding, weights = 2.0**-51 * sizes[:, None], lengths**-2
    # With ones on the diagonal, no eigenvalue is below the determinant divided by e. That clears most models cheaply.
    most_noise = _SINGULAR * width + (rounding * weights).max(axis=1)
    doubtful = np.flatnonzero(np.linalg.slogdet(scaled)[1] < np.log(100 * most_noise))
    if not len(doubtful):
        return
    values, vectors = np.linalg.eigh(_only(scaled, doubtful))
    noise = (
        _SINGULAR * np.maximum(values[:, -1:], 1) + rounding[doubtful] * (weights[doubtful, None] @ vectors**2)[:, 0]
    )
    is_null = values < noise
    nullities = is_null.sum(axis=1)
    for nullity in np.unique(nullities[nullities > 0]).tolist():
        some = nullities == nullity
        null = vectors.swapaxes(1, 2)[is_null & some[:, None]].reshape(-1, nullity, width).swapaxes(1, 2).copy()
        null[np.linalg.norm(null, axis=2) < _UNINVOLVED * abs(null).max(axis=(1, 2))[:, None]] = 0
        yield doubtful[some], null / lengths[doubtful[some], :, None]


def _equilibrated(matrices: Array) -> tuple[Array, Array]:
    """With ones on their diagonals, and the roots of what was there."""
    diagonals = matrices.diagonal(axis1=1, axis2=2)
    lengths = np.sqrt(np.where(diagonals > 0, diagonals, 1))
    return matrices / lengths[:, None] / lengths[:, :, None], lengths


def _solve(hessians: Array, gradients: Array) -> Array:
    """NaN where so many rows are certain that the rest do not fix the coefficients."""
    scaled, lengths = _equilibrated(hessians)
    try:
        np.linalg.cholesky(scaled)  # It fails unless each step leads downhill.
        return np.linalg.solve(scaled, (gradients / lengths)[..., None])[..., 0] / lengths
    except np.linalg.LinAlgError:  # It does not tell which has failed.
        if not (half := len(hessians) // 2):
            return np.full(gradients.shape, math.nan)
        return np.concatenate([_solve(hessians[:half], gradients[:half]), _solve(hessians[half:], gradients[half:])])


def _inverse(matrices: Array) -> Array:
    scaled, lengths = _equilibrated(matrices)
    return np.linalg.inv(scaled) / lengths[:, None] / lengths[:, :, None]


def _kronecker(factors: Array, matrices: Array) -> Array:
    size = len(factors) * matrices.shape[1]
    return (factors[:, None, :, None] * matrices[:, None, :, None]).reshape(len(matrices), size, size)


def _times(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def _dot(some: Array, others: Array) -> Array:
    return _times(some[:, None], others)[:, 0]


def _only(array: Array, places: Array) -> Array:
    """At rising places. If those are all, nothing is copied, since one model's matrix may be large."""
    return array if len(places) == len(array) else array[places]
