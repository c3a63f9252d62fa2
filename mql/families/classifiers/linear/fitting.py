"""Least squares by the normal equations with iterative refinement, and logistic regression by Newton's method.

Coefficients here are those of the design's scaled terms. Classes that separate have no maximum-likelihood fit (Albert
and Anderson, 1984), and get a ridge penalty. Collinear terms have many fits, and get the smallest.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mql.families.classifiers.linear.design import Derivatives, Design
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import Examples, TrainingSet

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


class LinearFit(NamedTuple):
    # [score, term]. Regression has one score, and so has each class but the reference.
    coefficients: Array
    # [score, term, term]
    covariances: Array
    # Of the residuals in least squares.
    degrees_of_freedom: int | None
    # [term, direction]: changes to the coefficients that change no row's score.
    null_space: Array
    # The attributes by which the classes separate.
    separating: Array


def least_squares(job: Job, examples: TrainingSet, design: Design) -> LinearFit:
    size, coefficients = len(examples), np.zeros((1, len(design.owners)))
    loss, gradient, gram = design.derivatives(examples, job, coefficients, 1)
    null_space = job.run("solving", partial(_null_space, gram, size))
    inverse = job.run("solving", partial(_inverse, gram + _null_penalty(design, null_space, size)))
    # The normal equations lose digits, which passes over the residuals win back.
    for refinement in range(_MOST_REFINEMENTS):
        step = inverse @ gradient
        fall = float(step @ gradient)
        coefficients, error = coefficients + step, max(loss - fall, 0)
        if refinement and fall <= 1e-14 * loss:
            break
        gain = math.ldexp(0.5, -math.frexp(math.sqrt(error + 1e-6 * loss + 1e-28 * size))[1])
        loss, gradient, _ = design.derivatives(examples, job, coefficients, gain, with_hessian=False)
    freedom = size - len(gram) + null_space.shape[1]
    variance = error / freedom if freedom > 0 else math.nan
    return LinearFit(coefficients, variance * inverse[None], freedom, null_space, np.empty(0, np.int64))


def logistic(job: Job, examples: TrainingSet, design: Design, sample: Examples | None) -> LinearFit:
    size, count, width = len(examples), len(design.classes) - 1, len(design.owners)
    origin, sizes = np.zeros((count, width)), design.counts[-1][0, design.classes]
    if not count:
        return LinearFit(origin, np.empty((0, width, width)), None, np.empty((width, 0)), np.empty(0, np.int64))
    origin[:, 0] = np.log(sizes[1:] / sizes[0])
    # Of more than two classes, each is drawn to the mean of all, so that the choice of reference changes nothing.
    between = np.eye(count) - (1 / (count + 1) if count > 1 else 0)
    ridge = partial(np.kron, between, np.diag(_RIDGE * _penalised(design) ** 2))

    def null_space_of(rows: TrainingSet | Examples) -> Array:
        gram = design.derivatives(rows, job, np.zeros((1, width)), 1).hessian
        return job.run("solving", partial(_null_space, gram, len(rows)))

    start, last_step = origin, _LAST_STEP
    # Terms that are independent in a sample are so in the table.
    null_space = null_space_of(sample or examples)
    if sample:
        null_space = null_space_of(examples) if null_space.size else null_space
        rough = _Newton(job, partial(design.derivatives, sample, job), len(sample), _LAST_STEP_OF_SAMPLE)
        start, last_step = rough.descend(origin, origin, math.inf, ridge()).coefficients, _LAST_STEP_OF_MANY
    newton = _Newton(job, partial(design.derivatives, examples, job), size, last_step)
    descend = partial(newton.descend, start, origin, float(-sizes @ np.log(sizes / size)))
    separating = _lacking_a_class(design)
    if not len(separating):
        found = descend(np.kron(np.eye(count), _null_penalty(design, null_space, size)), may_separate=True)
        if found.runaway is not None:
            pace = np.abs(found.runaway).max(axis=0)[1:] * design.spreads[1:]
            separating = np.unique(design.owners[1:][pace >= 0.1 * pace.max()])
    if len(separating):
        found = descend(ridge())
    inverse = job.run("solving", partial(_inverse, found.hessian)).reshape(count, width, count, width)
    return LinearFit(found.coefficients, inverse[np.arange(count), :, np.arange(count)], None, null_space, separating)


class _Descent(NamedTuple):
    coefficients: Array
    hessian: Array
    # The direction in which the coefficients grow without end, if they do.
    runaway: Array | None = None


class _Newton(NamedTuple):
    job: Job
    derivatives: Callable[[Array], Derivatives]
    size: int
    last_step: float

    def descend(self, start: Array, best: Array, least: float, penalty: Array, may_separate: bool = False) -> _Descent:
        """Wherever the loss is above the `least` so far, it goes back half the way to the `best` so far."""
        coefficients, step, earlier = start, start - best, math.inf
        for _ in range(_MOST_STEPS):
            loss, gradient, hessian = self.derivatives(coefficients)
            # One row on the wrong side would cost this much.
            if may_separate and loss < math.log(2):
                return _Descent(coefficients, hessian, coefficients)
            pull = penalty @ coefficients.ravel()
            loss, gradient = loss + float(pull @ coefficients.ravel()) / 2, gradient - pull
            hessian += penalty
            if loss > least + 1e-10 * self.size:
                coefficients = (coefficients + best) / 2
                continue
            best, least = coefficients, loss
            try:
                step = self.job.run("solving", partial(_solve, hessian, gradient)).reshape(start.shape)
            except np.linalg.LinAlgError:  # So many rows are certain that the rest do not fix the coefficients.
                break
            fall, reach = float(step.ravel() @ gradient), float(np.abs(step).sum(axis=1).max())
            coefficients = coefficients + step
            # Near a minimum each fall is about the square of the last. Under separation it is over a third of it.
            has_stalled = earlier / 10 < fall < _FLAT * max(self.size, 100)
            if reach < self.last_step or has_stalled:
                return _Descent(coefficients, hessian, step if has_stalled and reach > 0.1 else None)
            earlier = fall
        return _Descent(best, hessian, step)


def _lacking_a_class(design: Design) -> Array:
    """The attributes with a category in which some class has no row, which is enough for separation."""
    counts = (design.counts[at][:, design.classes] for at in design.layout.coded)
    return design.layout.coded[[bool((own.any(axis=1) & ~own.all(axis=1)).any()) for own in counts]]


def _penalised(design: Design) -> Array:
    """What turns each coefficient into a standardised one, but 0 for the intercept."""
    return np.where(design.owners < 0, 0, design.spreads)


def _null_space(gram: Array, size: int) -> Array:
    scaled, lengths = _equilibrated(gram)
    values, vectors = np.linalg.eigh(scaled)
    # Each row's product was rounded, which tells most in a term that is small on nearly all rows.
    noise = _SINGULAR * max(values[-1], 1) + 2.0**-51 * size * (lengths**-2 @ vectors**2)
    null = vectors[:, values < noise]
    null[np.linalg.norm(null, axis=1) < _UNINVOLVED * np.abs(null).max(initial=0)] = 0
    return null / lengths[:, None]


def _null_penalty(design: Design, null_space: Array, size: int) -> Array:
    """It is 0 for just one of the fits that are equally good: that of the smallest standardised coefficients."""
    spreads = _penalised(design)[:, None]
    directions = spreads * np.linalg.qr(spreads * null_space)[0]
    return size * directions @ directions.T


def _equilibrated(matrix: Array) -> tuple[Array, Array]:
    """With ones on its diagonal, and the roots of what was there."""
    lengths = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    return matrix / lengths / lengths[:, None], lengths


def _solve(hessian: Array, gradient: Array) -> Array:
    scaled, lengths = _equilibrated(hessian)
    np.linalg.cholesky(scaled)  # It fails unless the step leads downhill.
    return np.linalg.solve(scaled, gradient / lengths) / lengths


def _inverse(matrix: Array) -> Array:
    scaled, lengths = _equilibrated(matrix)
    return np.linalg.inv(scaled) / lengths / lengths[:, None]
