"""Naive Bayes: Gaussian for numbers, and with Laplace smoothing for categories. A missing value is passed over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from mql.binder.spec import typed
from mql.data.arrow import chained, defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.classifiers.inputs import FARTHEST, as_matrix, as_rows, standardised
from mql.families.classifiers.spec import BAYES_COLUMNS
from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding
from mql.mining.checking import are_shares, require
from mql.mining.supervised.conditions import class_literals
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.miner import Findings, PredictionMiner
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
from mql.mining.supervised.schema import Attribute, Schema

# A class with one value gets this share of the attribute's deviation, so that it does not rule out all others.
_LEAST_SPREAD = 1e-9**0.5
# Small partitions are fitted together, about so many rows at a time.
ROWS_AT_ONCE = 1 << 16


class NaiveBayes(NamedTuple):
    schema: Schema
    # A column for each class. The first row has the priors. Then each attribute has a row for each of its
    # categories with its probability, or else one with its mean and one with its standard deviation.
    parameters: Array

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "NaiveBayes":
        return NaiveBayes(schema, as_matrix(part("parameters")))

    def check(self, schema: Schema) -> None:
        rows = 1 + sum(2 if one.categories is None else len(one.categories) for one in schema.attributes)
        require(schema.class_count and self.parameters.shape == (rows, schema.class_count), "the parameters")
        require(are_shares(self.parameters[0]) and self.parameters[0].any(), "the priors")
        for attribute, own in self.by_attribute():
            is_sound = are_shares(own) and own.all() if attribute.is_category else (own[1] > 0).all()
            require(is_sound and np.isfinite(own).all(), "the parameters")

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
        for known, terms in self._log_likelihoods(values):
            logs[known] += terms
        odds = np.exp(logs - logs.max(axis=1, keepdims=True))
        return Predictions(odds / odds.sum(axis=1, keepdims=True))

    def contributions(self, job: Job, values: Array, classes: Array) -> Array:
        """The log of how much likelier a value is in the class than in the other, or of more classes, than in all."""
        result, is_binary = np.zeros((values.shape[1], len(values) + 1)), self.schema.class_count == 2
        with np.errstate(divide="ignore"):
            priors = np.log(self.parameters[0])
        for at, (known, terms) in enumerate(self._log_likelihoods(values)):
            rows, own = np.arange(len(terms)), classes[known]
            others = terms[rows, 1 - own] if is_binary else np.logaddexp.reduce(terms + priors, axis=1)
            result[known, at] = terms[rows, own] - others
        result[:, -1] = priors[classes] - (priors[1 - classes] if is_binary else 0)
        return result

    def sql(self, schema: Schema) -> str:
        if schema.class_count == 2:
            return argmax_sql(["0e0", self._score_sql(schema, 1, 0)], class_literals(schema))
        return argmax_sql([self._score_sql(schema, at) for at in range(schema.class_count)], class_literals(schema))

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        return share_sql([self._score_sql(schema, at, of_class) for at in range(schema.class_count) if at != of_class])

    def _log_likelihoods(self, values: Array) -> Iterator[tuple[Array, Array]]:
        """For each attribute: which rows have a value, and terms[such row, class], of which the highest is 0."""
        for (attribute, own), column in zip(self.by_attribute(), values, strict=True):
            known = np.isfinite(column)
            if attribute.is_category:
                terms = np.log(own)[column[known].astype(np.int64)]
            else:
                terms = -0.5 * standardised(column[known, None], own[0], own[1]) ** 2 - np.log(own[1])
            yield known, terms - terms.max(axis=1, keepdims=True)

    def _score_sql(self, schema: Schema, of_class: int, less: int | None = None) -> str:
        """A class's log-probability but for a constant. Another's is taken off term by term, which keeps the digits."""

        def lead(logs: Array) -> Array:
            return logs[..., of_class] - (0 if less is None else logs[..., less])

        terms = [double_literal(float(lead(np.log(self.parameters[0]))))]
        for attribute, (_, own) in zip(schema.attributes, self.by_attribute(), strict=True):
            if (own == own[:, :1]).all():
                continue
            if attribute.is_category:
                terms.append(lookup_sql(attribute, lead(np.log(own)), 0))
                continue
            value = number_sql(attribute)
            term = _log_density_sql(value, *own[:, of_class].tolist())
            if less is not None:
                term += f" - {_log_density_sql(value, *own[:, less].tolist())}"
            terms.append(f"CASE WHEN abs({value}) < 9e999 THEN {term} ELSE 0e0 END")
        return sum_sql(terms)


def _log_density_sql(value: str, mean: float, deviation: float) -> str:
    z = f"{offset_sql(value, mean)} / {double_literal(deviation)}"
    square = f"CASE WHEN abs({z}) < {double_literal(FARTHEST)} THEN power({z}, 2) ELSE {FARTHEST**2:g} END"
    return offset_sql(f"-0.5e0 * {square}", float(np.log(deviation))) if deviation != 1 else f"(-0.5e0 * {square})"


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
        schema = examples.schema
        groups = _Groups.of(examples.targets, np.array([schema.class_count]))

        def fit(at: int) -> Array:
            values, categories = examples.values[at], schema.attributes[at].categories
            if categories is None:
                return _gaussians(values, groups)
            widths = np.full(schema.class_count, len(categories))
            return _likelihoods(values, groups, widths).reshape(schema.class_count, len(categories)).T

        fitted = self.context.job.map("fitting", fit, range(len(examples.values)))
        return NaiveBayes(schema, np.vstack([groups.sizes / len(examples), *fitted]))

    def findings(self, learnt: NaiveBayes, examples: Examples) -> list[pa.Array]:
        classes, lines = np.arange(learnt.schema.class_count), []
        for attribute, own in learnt.by_attribute():
            if attribute.is_category:
                lines.append(
                    _Lines(classes.repeat(len(own)), np.tile(np.arange(len(own)), len(classes)), own.T.ravel())
                )
            else:
                lines.append(_Lines(classes, None, own))
        return _columns(learnt.schema, classes, learnt.parameters[0], lines)[0]

    def found(self) -> Findings:
        if not self.input.source.partition.columns:
            return super().found()
        partitions, examples = self.input.read()
        bounds, findings, sizes = np.array(partitions.bounds), [], []
        firsts = np.flatnonzero(np.diff((bounds[1:] - 1) // ROWS_AT_ONCE, prepend=-1)).tolist()
        with self.step.timed():
            for first, last in pairwise([*firsts, len(bounds) - 1]):
                own = examples.take(slice(bounds[first], bounds[last]))
                columns, lines = _of_partitions(self.context.job, own, np.diff(bounds[first : last + 1]))
                findings.append(columns)
                sizes += lines.tolist()
        return Findings(partitions, [list(map(chained, zip(*findings, strict=True)))] if sizes else [], dict, sizes)


class _Groups(NamedTuple):
    """A group is the rows of one class in one partition. They are numbered by partition and then by class."""

    of_rows: Array
    sizes: Array
    # The rows in the order of their groups.
    order: Array
    # Each group's partition, and each partition's first group.
    owners: Array
    firsts: Array

    @staticmethod
    def of(of_rows: Array, class_counts: Array) -> "_Groups":
        owners = np.arange(len(class_counts)).repeat(class_counts)
        order = np.argsort(of_rows.astype(np.min_scalar_type(len(owners))), kind="stable")
        sizes = np.bincount(of_rows, minlength=len(owners))
        return _Groups(of_rows, sizes, order, owners, class_counts.cumsum() - class_counts)


class _Lines(NamedTuple):
    """An attribute's rows of the result."""

    groups: Array
    categories: Array | None
    # The probability of each category; or else a row of means and a row of deviations.
    figures: Array


def _of_partitions(job: Job, examples: Examples, sizes: Array) -> tuple[list[pa.Array], Array]:
    """The findings of partitions that lie end to end, and how many each has. Each knows only its own categories."""
    schema, owners = examples.schema, np.arange(len(sizes)).repeat(sizes)

    def in_use(codes: Array, rows: Array | slice, count: int) -> tuple[Array, Array, Array]:
        """Each partition's distinct codes in turn, how many it has, and each row's place among them all."""
        pairs = owners[rows] * count + codes[rows].astype(np.int64)
        distinct = np.unique(pairs)
        return distinct % count, np.bincount(distinct // count, minlength=len(sizes)), distinct.searchsorted(pairs)

    classes, class_counts, of_rows = job.run("fitting", lambda: in_use(examples.targets, np.s_[:], schema.class_count))
    groups, numbers = _Groups.of(of_rows, class_counts), np.arange(len(classes))

    def fit(at: int) -> _Lines:
        values, categories = examples.values[at], schema.attributes[at].categories
        if categories is None:
            return _Lines(numbers, None, _gaussians(values, groups))
        known, own = ~np.isnan(values), values.copy()
        codes, counts, places = in_use(values, known, max(len(categories), 1))
        starts, widths = counts.cumsum() - counts, counts[groups.owners]
        own[known] = places - starts[owners[known]]
        listed = np.arange(widths.sum()) + (starts[groups.owners] - widths.cumsum() + widths).repeat(widths)
        return _Lines(numbers.repeat(widths), codes[listed], _likelihoods(own, groups, widths))

    lines = job.map("fitting", fit, range(len(examples.values)))
    columns, counts = _columns(schema, classes, groups.sizes / sizes[groups.owners], lines)
    return columns, np.add.reduceat(counts, groups.firsts)


def _columns(schema: Schema, classes: Array, priors: Array, lines: Sequence[_Lines]) -> tuple[list[pa.Array], Array]:
    """For each group, its prior and then its lines of each attribute; and how many rows that makes."""
    groups = np.concatenate([np.arange(len(classes)), *(own.groups for own in lines)])
    figures, texts = np.full((3, len(groups)), np.nan), [from_texts([one.name for one in schema.attributes])]
    features, values = np.full((2, len(groups)), -1)
    figures[0, : len(classes)], start, text_count = priors, len(classes), len(lines)
    for at, (attribute, own) in enumerate(zip(schema.attributes, lines, strict=True)):
        rows = slice(start, start := start + len(own.groups))
        features[rows] = at
        if attribute.categories is None or own.categories is None:
            figures[1:, rows] = own.figures
        else:
            figures[0, rows], values[rows] = own.figures, text_count + own.categories
            texts.append(attribute.categories.cast(pa.string()))
            text_count += len(attribute.categories)
    order, known = groups.argsort(kind="stable"), pa.concat_arrays(texts)
    named = (known.take(from_numpy(places[order], places[order] >= 0)) for places in (features, values))
    columns = [schema.predictions(classes[groups[order]]), *named, *(defined(row[order]) for row in figures)]
    return columns, np.bincount(groups)


def _gaussians(values: Array, groups: _Groups) -> Array:
    """Each group's mean and deviation. One that never has a value gets those of its whole partition."""
    counts, lows, highs, fitted = _moments(values.take(groups.order), groups.sizes)
    is_known, is_constant = counts > 0, differ_by_rounding(lows, highs)
    if is_constant.any() or differ_by_rounding(*_ends(lows, highs, groups.firsts)).any():
        _, low, high, whole = _moments(values.copy(), np.add.reduceat(groups.sizes, groups.firsts))
        is_flat = differ_by_rounding(low, high)
        whole[0, is_flat], whole[1, is_flat] = low[is_flat], 1
        whole = whole[:, groups.owners]
        fitted = np.where(is_constant, [lows, _LEAST_SPREAD * whole[1]], fitted)
        fitted = np.where(is_known & ~is_flat[groups.owners], fitted, whole)
    # Adding 0 makes -0 into 0, or the order of rows would pick which is shown.
    return fitted + 0.0


def _ends(lows: Array, highs: Array, firsts: Array) -> tuple[Array, Array]:
    return np.minimum.reduceat(lows, firsts), np.maximum.reduceat(highs, firsts)


def _moments(values: Array, sizes: Array) -> tuple[Array, Array, Array, Array]:
    """Of the finite values in each run: their number, the least, the greatest, and their mean and deviation.

    They are right at any magnitude, and 0 if there are none. The values are overwritten, which spares copies.
    """
    if not (is_finite := np.isfinite(values)).all():
        sizes = sizes - np.bincount(sizes.cumsum().searchsorted(np.flatnonzero(~is_finite), "right"), None, len(sizes))
        values = values[is_finite]
    starts, (lows, highs), fitted = sizes.cumsum() - sizes, np.zeros((2, len(sizes))), np.zeros((2, len(sizes)))
    # Runs of one length make a matrix, whose rows are summed just as each would be alone.
    for size in np.unique(sizes[sizes > 0]).tolist():
        runs = np.flatnonzero(sizes == size)
        own = (
            sliding_window_view(values, size)[starts[runs]]
            if len(runs) > 1
            else values[None, starts[runs[0]] :][:, :size]
        )
        own.sort()  # So that sums do not depend on the rows' order.
        lows[runs], highs[runs] = own[:, 0], own[:, -1]
        units = np.ldexp(0.5, np.frexp(np.maximum(-own[:, 0], own[:, -1]))[1])
        own /= units[:, None]
        means = own.sum(axis=1) / size
        own -= means[:, None]
        own *= own
        fitted[:, runs] = means * units, np.sqrt(own.sum(axis=1) / size) * units
    return sizes, lows, highs, fitted


def _likelihoods(values: Array, groups: _Groups, widths: Array) -> Array:
    """For each group in turn, the probability of each of its categories. It has `widths` of them."""
    known = np.isfinite(values)
    own = groups.of_rows[known]
    counts = np.bincount((widths.cumsum() - widths)[own] + values[known].astype(np.int64), minlength=widths.sum())
    sizes, widths = np.bincount(own, minlength=len(widths)).repeat(widths), widths.repeat(widths).astype(float)
    return np.where(sizes > 0, np.exp(np.log(counts + 1.0) - np.log(sizes + widths)), 1 / widths)
