"""A linear model as a predictor: its scores, what each attribute adds to them, and their SQL."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mql.data.rows import Rows
from mql.families.classifiers.inputs import as_matrix, as_rows
from mql.kernels.job import Array, Job
from mql.mining.checking import require
from mql.mining.supervised.conditions import class_literals
from mql.mining.supervised.portable import (
    argmax_sql,
    double_literal,
    lookup_sql,
    number_sql,
    offset_sql,
    share_sql,
    sum_sql,
)
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema

# A number beyond this counts as this, so that no score overflows; unless the model has learnt from such numbers.
_FARTHEST = 1e150


class LinearModels(NamedTuple):
    """A model for each set of a stack. The arrays are those of `LinearModel`, with a last axis of models."""

    # For each attribute: the most categories that a model has, or None for a number.
    category_counts: Sequence[int | None]
    class_count: int
    scales: Array
    weights: Array

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        weights = self.weights[:, 1:] - self.weights[:, :1] if self.class_count == 2 else self.weights
        scores = weights[0].repeat(sizes := bounds[1:] - bounds[:-1], axis=1)
        for effects in self._effects(weights, values, sizes):
            scores += effects
        if not self.class_count:
            return Predictions(_unscaled(scores[0], _by_row(self.scales[-1, 1], sizes)))
        if self.class_count == 2:
            scores = np.vstack([np.zeros_like(scores), scores])
        odds = np.exp(scores - scores.max(axis=0))
        return Predictions((odds / sum(odds)).T, scores.argmax(axis=0))

    def contributions(self, job: Job, values: Array, bounds: Array, classes: Array) -> Array:
        """Of two classes the raw score is the log-odds. Of more, it is taken from the mean score of all."""
        weights = self.weights - self.weights[:, ::-1] if self.class_count == 2 else self.weights
        rows, sizes = np.arange(values.shape[1]), bounds[1:] - bounds[:-1]
        columns = [effects[classes, rows] for effects in self._effects(weights, values, sizes)]
        base = weights[0, classes, _by_row(np.arange(len(sizes)), sizes)]
        return _unscaled(np.column_stack([*columns, base]), _by_row(self.scales[-1, 1], sizes)[:, None])

    def by_attribute(self, weights: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Its rows of the weights, and for a number each model's mean, its scale and the farthest that it can be."""
        at, means, scales = 1, self.scales[:, 0], self.scales[:, 1]
        with np.errstate(over="ignore"):
            limits = np.maximum(_FARTHEST, np.abs(means) + 1 / scales)
        for count, mean, scale, farthest in zip(self.category_counts, means, scales, limits, strict=False):
            size = 3 if count is None else count + 1
            yield weights[at : at + size], mean, scale, farthest
            at += size

    def _effects(self, weights: Array, values: Array, sizes: Array) -> Iterator[Array]:
        """For each attribute, effects[score, row]."""
        for count, column, found in zip(self.category_counts, values, self.by_attribute(weights), strict=True):
            if count is not None:
                places = np.fmin(column, count).astype(np.intp)
                if len(sizes) > 1:
                    places += (np.arange(len(sizes)) * (count + 1)).repeat(sizes)
                yield found[0].transpose(1, 2, 0).reshape(weights.shape[1], -1).take(places, axis=1)
                continue
            (slope, known, missing), mean, scale, farthest = (_by_row(own, sizes) for own in found)
            with np.errstate(over="ignore", invalid="ignore"):
                terms = (column.clip(-farthest, farthest) * scale - mean * scale).clip(-1e290, 1e290)
                effects = slope * terms + known
            is_known = np.isfinite(column)
            yield effects if is_known.all() else np.where(is_known, effects, missing)


class LinearModel(NamedTuple):
    schema: Schema
    # For each attribute and then the target: a number's mean, and the power of two by which it is multiplied.
    scales: Array
    # A column for each class, or one for a value. The first row has the score of the average row. Then each attribute
    # has a row for each category, or one for its slope and one for a known value; and a row for a missing value.
    weights: Array

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "LinearModel":
        return LinearModel(schema, as_matrix(part("scales")), as_matrix(part("weights")))

    def check(self, schema: Schema) -> None:
        scales, weights = self.scales, self.weights
        require(scales.shape == (len(schema.attributes) + 1, 2) and np.isfinite(scales).all(), "the scales")
        require(scales[:, 1] > 0, "the scales")
        rows = 1 + sum(3 if one.categories is None else len(one.categories) + 1 for one in schema.attributes)
        require(weights.shape == (rows, max(schema.class_count, 1)) and np.isfinite(weights).all(), "the weights")

    def parts(self) -> Mapping[str, Rows]:
        return {"scales": as_rows(self.scales), "weights": as_rows(self.weights)}

    def predict(self, job: Job, values: Array) -> Predictions:
        return self._stacked().predict(job, values, np.array([0, values.shape[1]]))

    def contributions(self, job: Job, values: Array, classes: Array) -> Array:
        return self._stacked().contributions(job, values, np.array([0, values.shape[1]]), classes)

    def sql(self, schema: Schema) -> str:
        if not schema.class_count:
            return self._score_sql(schema, _unscaled(self.weights[:, 0], self.scales[-1, 1]))
        leads = [self._score_sql(schema, own - self.weights[:, 0]) for own in self.weights.T]
        return argmax_sql(leads, class_literals(schema))

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        leads = np.delete(self.weights, of_class, axis=1).T - self.weights[:, of_class]
        return share_sql([self._score_sql(schema, lead) for lead in leads])

    def _stacked(self) -> LinearModels:
        counts = [None if one.categories is None else len(one.categories) for one in self.schema.attributes]
        return LinearModels(counts, self.schema.class_count, self.scales[..., None], self.weights[..., None])

    def _score_sql(self, schema: Schema, weights: Array) -> str:
        base, terms = float(weights[0]), []
        for attribute, (own, *numbers) in zip(schema.attributes, self._stacked().by_attribute(weights), strict=True):
            mean, scale, farthest = (float(one[0]) for one in numbers)
            if not own.any():
                continue
            if attribute.is_category:
                terms.append(lookup_sql(attribute, own[:-1], own[-1]))
                continue
            slope, known, missing = own.tolist()
            base += known
            value, factor, otherwise = number_sql(attribute), slope * scale, double_literal(missing - known)
            term = f"{double_literal(factor)} * {offset_sql(value, mean)}"
            if attribute.kind not in ("number", "float"):
                terms.append(f"coalesce({term}, {otherwise})")
                continue
            terms.append(
                f"CASE WHEN abs({value}) <= {double_literal(farthest)} THEN {term} WHEN abs({value}) < 9e999 "
                f"THEN sign({value}) * {double_literal(factor * farthest if factor else 0)} ELSE {otherwise} END"
            )
        return sum_sql([double_literal(base), *terms])


def _by_row(by_model: Array, sizes: Array) -> Array:
    """Along the last axis. One model is left to be broadcast."""
    return by_model if len(sizes) == 1 else by_model.repeat(sizes, axis=-1)


def _unscaled(scores: Array, scales: Array) -> Array:
    with np.errstate(over="ignore"):
        return scores / scales
