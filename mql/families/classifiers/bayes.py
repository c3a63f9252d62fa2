"""Naive Bayes: Gaussian for numbers, and with Laplace smoothing for categories. A missing value is passed over."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.naive_bayes import CategoricalNB

from mql.binder.spec import typed
from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.classifiers.inputs import as_matrix, as_rows, centre_and_spread, standardised
from mql.families.classifiers.spec import BAYES_COLUMNS
from mql.inputs.partitions import rows_by_number
from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.miner import PredictionMiner
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Attribute, Schema

# A class with one value gets this share of the attribute's deviation, so that it does not rule out all others.
_LEAST_SPREAD = 1e-9**0.5


class NaiveBayes(NamedTuple):
    schema: Schema
    # A column for each class. The first row has the priors. Then each attribute has a row for each of its
    # categories with its probability, or else one with its mean and one with its standard deviation.
    parameters: Array

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "NaiveBayes":
        return NaiveBayes(schema, as_matrix(part("parameters")))

    def parts(self) -> Mapping[str, Rows]:
        return {"parameters": as_rows(self.parameters)}

    def by_attribute(self) -> Iterator[tuple[Attribute, Array]]:
        at = 1
        for attribute in self.schema.attributes:
            size = 2 if attribute.categories is None else len(attribute.categories)
            yield attribute, self.parameters[at : at + size]
            at += size

    def predict(self, job: Job, values: Array) -> Predictions:
        with np.errstate(divide="ignore"):
            logs = np.tile(np.log(self.parameters[0]), (values.shape[1], 1))
        for (attribute, own), column in zip(self.by_attribute(), values, strict=True):
            known = np.isfinite(column)
            if attribute.is_category:
                terms = np.log(own)[column[known].astype(np.int64)]
            else:
                terms = -0.5 * standardised(column[known, None], own[0], own[1]) ** 2 - np.log(own[1])
            logs[known] += terms - terms.max(axis=1, keepdims=True)
        odds = np.exp(logs - logs.max(axis=1, keepdims=True))
        return Predictions(odds / odds.sum(axis=1, keepdims=True))


class MineNaiveBayes(PredictionMiner[NaiveBayes]):
    method = "naive bayes"

    def result_columns(self) -> list[Column]:
        if self.input.is_regression:
            hint = "use NEAREST NEIGHBORS, NEURAL NETWORK or MINE TREE, or write PREDICTING CLASS"
            raise Error(f"naive Bayes predicts classes, and {self.input.name} is a number", hint)
        return typed(BAYES_COLUMNS, **{"class": self.input.prediction.type})

    def description(self) -> list[str]:
        return ["naive Bayes"]

    def learn(self, examples: Examples) -> NaiveBayes:
        def fit(at: int) -> Array:
            attribute, known = examples.schema.attributes[at], np.flatnonzero(np.isfinite(examples.values[at]))
            known = known[np.argsort(examples.values[at, known])]  # So that sums do not depend on the rows' order.
            values, targets, classes = examples.values[at, known], examples.targets[known], examples.schema.class_count
            if attribute.categories is None:
                return _gaussians(values, targets, classes)
            return _likelihoods(values, targets, classes, len(attribute.categories))

        priors = np.bincount(examples.targets, minlength=examples.schema.class_count) / len(examples)
        return NaiveBayes(
            examples.schema, np.vstack([priors, *self.context.job.map("fitting", fit, range(len(examples.values)))])
        )

    def findings(self, learnt: NaiveBayes, examples: Examples) -> list[pa.Array]:
        nothing = np.full(examples.schema.class_count, np.nan)
        lines: list[tuple[str | None, str | None, Array, Array, Array]] = [
            (None, None, learnt.parameters[0], nothing, nothing)
        ]
        for attribute, own in learnt.by_attribute():
            if attribute.categories is None:
                lines.append((attribute.name, None, nothing, own[0], own[1]))
            else:
                lines += [
                    (attribute.name, value, row, nothing, nothing)
                    for value, row in zip(attribute.categories.to_pylist(), own, strict=True)
                ]
        features, values, *figures = zip(*lines, strict=True)
        classes, line = np.divmod(np.arange(len(nothing) * len(lines)), len(lines))

        def texts(own: tuple[str | None, ...]) -> pa.Array:
            given = np.array([text is not None for text in own])
            return from_texts([text or "" for text in own]).take(from_numpy(line, given[line]))

        return [
            examples.schema.predictions(classes),
            texts(features),
            texts(values),
            *(defined(np.array(rows).T.ravel()) for rows in figures),
        ]


def _gaussians(values: Array, targets: Array, class_count: int) -> Array:
    """From sorted values. A class that never has one gets the spread of all."""
    mean, deviation = centre_and_spread(values)
    fitted = np.repeat([[mean], [deviation]], class_count, axis=1)
    if len(values) and not differ_by_rounding(values[0], values[-1]):
        for label, rows in rows_by_number(targets):
            centre, spread = centre_and_spread(own := values[rows])
            fitted[:, label] = centre, _LEAST_SPREAD * deviation if differ_by_rounding(own[0], own[-1]) else spread
    return fitted


def _likelihoods(values: Array, targets: Array, class_count: int, category_count: int) -> Array:
    fitted = np.full((category_count, class_count), 1 / max(category_count, 1))
    if len(values):
        model = CategoricalNB(min_categories=category_count).fit(values[:, None], targets)
        fitted[:, model.classes_] = np.exp(model.feature_log_prob_[0]).T
    return fitted
