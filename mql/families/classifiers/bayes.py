"""Naive Bayes: Gaussian for numbers, and with Laplace smoothing for categories. A missing value is passed over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from mql.binder.spec import typed
from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.classifiers.inputs import FARTHEST, as_matrix, as_rows, standardised
from mql.families.classifiers.spec import BAYES_COLUMNS
from mql.families.classifiers.stacked import ContributingInRuns, StackMiner, for_rows, softmax
from mql.kernels.job import Array, Job
from mql.kernels.rounding import differ_by_rounding
from mql.mining.checking import are_shares, require
from mql.mining.supervised.conditions import class_literals
from mql.mining.supervised.examples import Examples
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
from mql.mining.supervised.schema import CLASSES, Attribute, Schema
from mql.mining.supervised.stacks import LearnStack, ResultSlice, Stack, cut_by_weight, thread_capacity

# A class with one value gets this share of the attribute's deviation, so that it does not rule out all others.
_LEAST_SPREAD = 1e-9**0.5
# The working memory for a parameter, while it is fitted or put in the result.
_PARAMETER_BYTES = 128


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

    def stacked(self) -> "_Models":
        return _Models(self.schema, self.parameters[:1], [own[None] for _, own in self.by_attribute()])

    def predict(self, job: Job, values: Array) -> Predictions:
        return self.stacked().predict(job, values, np.array([0, values.shape[1]]))

    def contributions(self, job: Job, values: Array, classes: Array) -> Array:
        return self.stacked().contributions(job, values, np.array([0, values.shape[1]]), classes)

    def sql(self, schema: Schema) -> str:
        if schema.class_count == 2:
            return argmax_sql(["0e0", self._score_sql(schema, 1, 0)], class_literals(schema))
        return argmax_sql([self._score_sql(schema, at) for at in range(schema.class_count)], class_literals(schema))

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        return share_sql([self._score_sql(schema, at, of_class) for at in range(schema.class_count) if at != of_class])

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


class _Models(NamedTuple):
    """A model for each set of a stack."""

    schema: Schema
    # [set, class]
    priors: Array
    # For each attribute: [set, line, class], with the lines of `NaiveBayes.parameters`, padded to the most categories.
    tables: Sequence[Array]

    @staticmethod
    def of(job: Job, stack: Stack) -> "_Models":
        groups, widths = _Groups.of(stack), stack.category_counts

        def fit(at: int) -> Array:
            if at in stack.codes:
                return _likelihoods(stack.values[at], groups, widths[:, at])
            return _gaussians(stack.values[at], groups).reshape(2, len(stack), -1).swapaxes(0, 1)

        priors = groups.sizes.reshape(len(stack), -1) / stack.sizes[:, None]
        return _Models(stack.schema, priors, job.map("fitting", fit, range(len(stack.values))))

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        logs = self._log_priors(bounds)
        for known, terms in self._log_likelihoods(values, bounds):
            logs[known] += terms
        return Predictions(softmax(logs))

    def contributions(self, job: Job, values: Array, bounds: Array, classes: Array) -> Array:
        """The log of how much likelier a value is in the class than in the other, or of more classes, than in all."""
        result, is_binary = np.zeros((values.shape[1], len(values) + 1)), self.priors.shape[1] == 2
        priors = self._log_priors(bounds)
        for at, (known, terms) in enumerate(self._log_likelihoods(values, bounds)):
            rows, own = np.arange(len(terms)), classes[known]
            others = terms[rows, 1 - own] if is_binary else np.logaddexp.reduce(terms + priors[known], axis=1)
            result[known, at] = terms[rows, own] - others
        rows = np.arange(len(result))
        result[:, -1] = priors[rows, classes] - (priors[rows, 1 - classes] if is_binary else 0)
        return result

    def findings(self, stack: Stack) -> list[ResultSlice]:
        """For each set and class: its prior, and then a row for each category and for each attribute of numbers."""
        attributes, sets = self.schema.attributes, len(stack)
        texts = [from_texts([one.name for one in attributes])]
        # A set's rows for one class, with -1 for NULL: their feature and value as places among the texts.
        features, values = [-1], [np.full((sets, 1), -1)]
        is_shown = [np.ones((sets, 1), bool)]
        lines: list[tuple[slice, Array]] = [(np.s_[:1], self.priors[None, :, None])]
        for at, (attribute, table) in enumerate(zip(attributes, self.tables, strict=True)):
            if attribute.categories is None:
                values.append(values[0])
                is_shown.append(is_shown[0])
                lines.append((np.s_[1:], table.swapaxes(0, 1)[:, :, None]))
            else:
                codes = stack.codes[at][:, : table.shape[1]]
                values.append(sum(map(len, texts)) + codes)
                is_shown.append(codes >= 0)
                lines.append((np.s_[:1], table[None]))
                texts.append(attribute.categories.cast(pa.string()))
            features += [at] * values[-1].shape[1]
        # [probability, mean or deviation; set; line; class]
        figures, start = np.full((3, sets, len(features), stack.class_count), np.nan), 0
        for kinds, own in lines:
            figures[kinds, :, start : (start := start + own.shape[2])] = own
        owners, classes, places = np.hstack(is_shown)[:, None].repeat(stack.class_count, axis=1).nonzero()
        known, names = pa.concat_arrays(texts), (np.array(features)[places], np.hstack(values)[owners, places])
        columns = [
            self.schema.predictions(stack.codes[CLASSES][owners, classes]),
            *(known.take(from_numpy(own, own >= 0)) for own in names),
            *(defined(own[owners, places, classes]) for own in figures),
        ]
        return ResultSlice.cut(columns, np.bincount(owners))

    def _log_priors(self, bounds: Array) -> Array:
        """[row, class]"""
        with np.errstate(divide="ignore"):
            return np.log(self.priors).repeat(np.diff(bounds), axis=0)

    def _log_likelihoods(self, values: Array, bounds: Array) -> Iterator[tuple[Array, Array]]:
        """For each attribute: which rows have a value, and terms[such row, class], of which the highest is 0."""
        owners = for_rows(np.arange(len(self.priors)), bounds)
        for attribute, table, column in zip(self.schema.attributes, self.tables, values, strict=True):
            known = np.isfinite(column)
            sets = owners[known] if len(table) > 1 else 0
            if attribute.is_category:
                terms = np.log(table)[sets, column[known].astype(np.int64)]
            else:
                squares = standardised(column[known, None], table[sets, 0], table[sets, 1]) ** 2
                terms = -0.5 * squares - np.log(table[:, 1])[sets]
            yield known, terms - terms.max(axis=1, keepdims=True)


class MineNaiveBayes(StackMiner[NaiveBayes]):
    method = "naive bayes"

    def result_columns(self) -> list[Column]:
        if self.input.is_regression:
            hint = "use NEAREST NEIGHBORS, NEURAL NETWORK or MINE TREE, or write PREDICTING CLASS"
            raise Error(f"naive Bayes predicts classes, and {self.input.name} is a number", hint)
        return typed(BAYES_COLUMNS, **{"class": self.input.prediction.type})

    def description(self) -> list[str]:
        return ["naive Bayes"]

    def learn(self, examples: Examples) -> NaiveBayes:
        models = _Models.of(self.context.job, Stack.of(examples))
        return NaiveBayes(examples.schema, np.vstack([models.priors, *(table[0] for table in models.tables)]))

    def findings(self, learnt: NaiveBayes, examples: Examples) -> list[pa.Array]:
        return list(learnt.stacked().findings(Stack.of(examples))[0].columns)

    def stack_findings(self, job: Job, stack: Stack) -> list[ResultSlice]:
        runs = map(stack.only, _runs(job, stack)[0])
        return [lines for run in runs for lines in _Models.of(job, run).findings(run)]

    def stack_learner(self) -> LearnStack:
        return lambda job, stack: ContributingInRuns(job, stack, *_runs(job, stack), _Models.of)


def _runs(job: Job, stack: Stack) -> tuple[list[Array], int]:
    """Runs of sets whose parameters fit in memory, and the bytes of them all."""
    size = _PARAMETER_BYTES * stack.class_count * int(np.maximum(stack.category_counts.max(axis=0), 2).sum())
    return cut_by_weight(np.full(len(stack), size), thread_capacity(job)), size * len(stack)


class _Groups(NamedTuple):
    """A group is the rows of one class in one set. They are numbered by set and then by class."""

    of_rows: Array
    sizes: Array
    # The rows in the order of their groups.
    order: Array
    # Each group's set, and each set's first group.
    owners: Array
    firsts: Array

    @staticmethod
    def of(stack: Stack) -> "_Groups":
        owners, firsts = np.arange(len(stack)).repeat(stack.class_count), np.arange(len(stack)) * stack.class_count
        of_rows = stack.targets + firsts[stack.owners] if len(stack) > 1 else stack.targets
        order = np.argsort(of_rows.astype(np.min_scalar_type(len(owners))), kind="stable")
        return _Groups(of_rows, np.bincount(of_rows, minlength=len(owners)), order, owners, firsts)


def _gaussians(values: Array, groups: _Groups) -> Array:
    """Each group's mean and deviation. One that never has a value gets those of its whole set."""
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
    """[set, category, class]: its probability. The sets have `widths` categories."""
    known, count, width = np.isfinite(values), len(groups.sizes), int(widths.max())
    cells = groups.of_rows[known] * np.int64(width) + values[known].astype(np.int64)
    counts = np.bincount(cells, minlength=count * width).reshape(count, width)
    sizes, widths = counts.sum(axis=1, keepdims=True), np.maximum(widths, 1.0)[groups.owners, None]
    shares = np.where(sizes > 0, np.exp(np.log(counts + 1.0) - np.log(sizes + widths)), 1 / widths)
    return shares.reshape(len(groups.firsts), count // len(groups.firsts), width).swapaxes(1, 2)
