"""Naive Bayes: Gaussian for numbers, and with Laplace smoothing for categories. A missing value is passed over."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.spec import typed
from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.classifiers.inputs import as_matrix, as_rows, centre_and_spread, standardised
from mql.families.classifiers.spec import BAYES_COLUMNS
from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding
from mql.mining.supervised.examples import Examples, unit_of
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
        schema, targets = examples.schema, examples.targets
        sizes = np.bincount(targets, minlength=schema.class_count)
        by_class, ends = np.argsort(targets.astype(np.uint16), kind="stable"), np.cumsum(sizes)[:-1]

        def fit(at: int) -> Array:
            values, categories = examples.values[at], schema.attributes[at].categories
            if categories is None:
                # Adding 0 makes -0 into 0, or the order of rows would pick which is shown.
                return _gaussians(values, np.split(values.take(by_class), ends)) + 0.0
            return _likelihoods(values, targets, schema.class_count, len(categories))

        fitted = self.context.job.map("fitting", fit, range(len(examples.values)))
        return NaiveBayes(schema, np.vstack([sizes / len(examples), *fitted]))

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


def _gaussians(values: Array, classes: list[Array]) -> Array:
    """`classes` has a copy of each one's values, to work in. A class that never has one gets the spread of all."""
    for own in classes:
        own.sort()  # So that sums do not depend on the rows' order.
    classes = [own[np.searchsorted(own, -np.inf, "right") : np.searchsorted(own, np.inf)] for own in classes]
    fitted, known = np.empty((2, len(classes))), np.flatnonzero([len(own) for own in classes])
    lows, highs = (np.array([classes[label][end] for label in known]) for end in (0, -1))
    if not len(known) or differ_by_rounding(lows.min(), highs.max()):
        fitted.T[:] = centre_and_spread(values)
        return fitted
    is_constant = differ_by_rounding(lows, highs)
    if len(known) < len(classes) or is_constant.any():
        fitted.T[:] = _, deviation = centre_and_spread(values)
        fitted[0, known], fitted[1, known] = lows, _LEAST_SPREAD * deviation
    for label in known[~is_constant]:
        fitted[:, label] = _mean_and_deviation(classes[label])
    return fitted


def _mean_and_deviation(values: Array) -> tuple[float, float]:
    """Of sorted values, at any magnitude. It overwrites them, which spares the copies that `std` would make."""
    unit = unit_of(values[[0, -1]])
    values /= unit
    mean = values.mean()
    values -= mean
    values *= values
    return mean * unit, np.sqrt(values.mean()) * unit


def _likelihoods(values: Array, targets: Array, class_count: int, category_count: int) -> Array:
    known = np.isfinite(values)
    cells = targets[known] * np.int64(category_count) + values[known].astype(np.int64)
    counts = np.bincount(cells, minlength=class_count * category_count).reshape(class_count, category_count)
    fitted, sizes = np.full(counts.shape, 1 / max(category_count, 1)), counts.sum(axis=1)
    fitted[sizes > 0] = np.exp(np.log(counts[sizes > 0] + 1.0) - np.log(sizes[sizes > 0, None] + float(category_count)))
    return fitted.T
