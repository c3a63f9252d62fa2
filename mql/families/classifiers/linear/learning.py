"""From examples to a linear model, and to its coefficients in the columns' own units with their tests."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined, from_numpy, from_texts
from mql.families.classifiers.linear.design import Design
from mql.families.classifiers.linear.fitting import LinearFit, least_squares, logistic
from mql.families.classifiers.linear.model import LinearModel
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.schema import Schema

# The score of a class that had no rows, as in a fold. Its probability is then 0.
_NEVER = -1000.0
_MISSING = "is missing"
# For each kind of time: the unit of its coefficient, and how many of the attribute's own units make one.
_TIME_UNITS = {"date": ("per day", 1.0), **dict.fromkeys(("time", "timestamp", "timestamptz"), ("per second", 1e6))}


class LearntLinear(NamedTuple):
    model: LinearModel
    # The result's columns, led by `class` if there are classes.
    columns: list[pa.Array]
    # The names of the attributes that the notes are about.
    separating: list[str]
    collinear: list[str]
    constant: list[str]


def predictor(job: Job, examples: TrainingSet) -> LinearModel:
    return _model(examples.schema, *_fitted(job, examples))


def learn(job: Job, examples: TrainingSet) -> LearntLinear:
    schema, (design, fit) = examples.schema, _fitted(job, examples)
    collinear = design.owners[1:][fit.null_space[1:].any(axis=1)]
    constant = np.setdiff1d(np.arange(len(schema.attributes)), design.owners)
    names = ([schema.attributes[at].name for at in np.unique(some)] for some in (fit.separating, collinear, constant))
    return LearntLinear(_model(schema, design, fit), _columns(schema, design, fit), *names)


def _fitted(job: Job, examples: TrainingSet) -> tuple[Design, LinearFit]:
    design, sample = Design.of(examples)
    size = max(len(design.classes) - 1, 1) * len(design.owners)
    job.check_memory(64 * size**2, "leave out columns of many categories")
    return design, logistic(job, examples, design, sample) if len(design.classes) else least_squares(
        job, examples, design
    )


def _model(schema: Schema, design: Design, fit: LinearFit) -> LinearModel:
    # A last row of zeros serves whatever has no term.
    scores = np.vstack([fit.coefficients.T, np.zeros(len(fit.coefficients))])
    if schema.class_count:
        present = np.column_stack([np.zeros(len(scores)), scores])
        scores = np.zeros((len(scores), schema.class_count))
        scores[0] = _NEVER
        scores[:, design.classes] = present - present.mean(axis=1, keepdims=True)
    base, weights = scores[0] + design.means[-1] * design.scales[-1], []
    for attribute, terms, counts in zip(schema.attributes, design.terms, design.counts, strict=False):
        effects, sizes = scores[terms], counts.sum(axis=1)
        if not attribute.is_category:
            weights.append(effects[:1].copy())
            effects[0] = 0
        average = (sizes[:, None] / sizes.sum() * effects).sum(axis=0)
        effects, base = effects - average, base + average
        # What no row has shown counts as missing, and if nothing was missing, as the average.
        effects[sizes == 0] = effects[-1] if sizes[-1] else 0
        weights.append(effects)
    return LinearModel(schema, np.column_stack([design.means, design.scales]), np.vstack([base, *weights]))


def _columns(schema: Schema, design: Design, fit: LinearFit) -> list[pa.Array]:
    """For each score: the intercept, and then each attribute's terms. A reference has 0, and no test."""
    features, values = [""], [from_texts([""])]
    terms, units, is_named = [np.zeros(1, np.int64)], [np.ones(1)], [np.zeros(1, bool)]
    for at, attribute in enumerate(schema.attributes):
        own, (unit, size) = design.terms[at], _TIME_UNITS.get(attribute.kind, ("", 1))
        is_shown = np.append(np.ones(len(own) - 1, bool), own[-1] >= 0)
        labels = from_texts([unit]) if attribute.categories is None else attribute.categories.cast(pa.string())
        count = int(is_shown.sum())
        features += [attribute.name] * count
        values.append(pa.concat_arrays([labels.cast(pa.string()), from_texts([_MISSING])])[:count])
        terms.append(own[:count])
        is_slope = (np.arange(count) == 0) & (attribute.categories is None)
        units.append(np.where(is_slope, design.scales[at] * size, 1))
        is_named.append(~is_slope | bool(unit))
    places = np.concatenate(terms)
    coefficients, errors, p_values = (np.pad(own, [(0, 0), (0, 1)])[:, places] for own in _tested(design, fit))
    errors[:, places < 0] = p_values[:, places < 0] = np.nan
    with np.errstate(over="ignore"):
        coefficients, errors = (own * np.concatenate(units) / design.scales[-1] for own in (coefficients, errors))
    lines = np.tile(np.arange(len(places)), len(coefficients))
    columns = [
        from_texts(features).take(from_numpy(lines, lines > 0)),
        pa.concat_arrays(values).take(from_numpy(lines, np.concatenate(is_named)[lines])),
        *(defined(own.ravel() + 0.0) for own in (coefficients, errors, p_values)),
    ]
    return [schema.predictions(design.classes[1:].repeat(len(places))), *columns] if schema.class_count else columns


def _tested(design: Design, fit: LinearFit) -> tuple[Array, Array, Array]:
    """The coefficients, with the intercept moved from the means to 0; their standard errors; and two-sided p-values."""
    from scipy.special import ndtr, stdtr

    at_zero = np.zeros(len(design.owners))
    at_zero[: 1 + len(design.layout.centres)] = 1, *-design.layout.centres
    coefficients, variances = fit.coefficients.copy(), fit.covariances.diagonal(axis1=1, axis2=2).copy()
    coefficients[:, 0] = fit.coefficients @ at_zero + design.means[-1] * design.scales[-1]
    variances[:, 0] = fit.covariances @ at_zero @ at_zero
    # Rows cannot tell collinear terms apart, so there is nothing to test.
    is_arbitrary = np.count_nonzero(fit.null_space, axis=1) > 0
    is_arbitrary[0] = (np.abs(at_zero @ fit.null_space) > 1e-6 * (np.abs(at_zero) @ np.abs(fit.null_space))).any()
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(is_arbitrary, np.nan, np.sqrt(variances))
        below = -np.abs(coefficients / errors)
    return (
        coefficients,
        errors,
        2 * (ndtr(below) if fit.degrees_of_freedom is None else stdtr(fit.degrees_of_freedom, below)),
    )
