"""A linear model as a predictor: its scores, what each attribute adds to them, and their SQL."""

from collections.abc import Callable, Iterator, Mapping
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
        weights = self.weights[:, 1:] - self.weights[:, :1] if self.schema.class_count == 2 else self.weights
        scores = np.repeat(weights[0][:, None], values.shape[1], axis=1)
        for effects in self._effects(weights, values):
            scores += effects
        if not self.schema.class_count:
            return Predictions(self._unscaled(scores[0]))
        if self.schema.class_count == 2:
            scores = np.vstack([np.zeros_like(scores), scores])
        odds = np.exp(scores - scores.max(axis=0))
        return Predictions((odds / sum(odds)).T, scores.argmax(axis=0))

    def contributions(self, job: Job, values: Array, classes: Array) -> Array:
        """Of two classes the raw score is the log-odds. Of more, it is taken from the mean score of all."""
        weights = self.weights - self.weights[:, ::-1] if self.schema.class_count == 2 else self.weights
        rows = np.arange(values.shape[1])
        columns = [effects[classes, rows] for effects in self._effects(weights, values)]
        return self._unscaled(np.column_stack([*columns, weights[0, classes]]))

    def sql(self, schema: Schema) -> str:
        if not schema.class_count:
            return self._score_sql(schema, self._unscaled(self.weights[:, 0]))
        leads = [self._score_sql(schema, own - self.weights[:, 0]) for own in self.weights.T]
        return argmax_sql(leads, class_literals(schema))

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        leads = np.delete(self.weights, of_class, axis=1).T - self.weights[:, of_class]
        return share_sql([self._score_sql(schema, lead) for lead in leads])

    def _by_attribute(self, weights: Array) -> Iterator[tuple[Array, float, float, float]]:
        """Its rows of the weights, and for a number its mean, its scale and the farthest that it can be."""
        at = 1
        for attribute, (mean, scale) in zip(self.schema.attributes, self.scales[:-1].tolist(), strict=True):
            size = 3 if attribute.categories is None else len(attribute.categories) + 1
            yield weights[at : at + size], mean, scale, max(_FARTHEST, abs(mean) + 1 / scale)
            at += size

    def _effects(self, weights: Array, values: Array) -> Iterator[Array]:
        """For each attribute, effects[score, row]."""
        for attribute, column, (own, mean, scale, farthest) in zip(
            self.schema.attributes, values, self._by_attribute(weights), strict=True
        ):
            if attribute.is_category:
                yield own.T.take(np.fmin(column, len(own) - 1).astype(np.intp), axis=1)
                continue
            slope, known, missing = own[:, :, None]
            with np.errstate(over="ignore", invalid="ignore"):
                terms = (column.clip(-farthest, farthest) * scale - mean * scale).clip(-1e290, 1e290)
                effects = slope * terms + known
            is_known = np.isfinite(column)
            yield effects if is_known.all() else np.where(is_known, effects, missing)

    def _unscaled(self, scores: Array) -> Array:
        with np.errstate(over="ignore"):
            return scores / self.scales[-1, 1]

    def _score_sql(self, schema: Schema, weights: Array) -> str:
        base, terms = float(weights[0]), []
        for attribute, (own, mean, scale, farthest) in zip(schema.attributes, self._by_attribute(weights), strict=True):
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
