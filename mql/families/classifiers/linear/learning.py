"""From examples to linear models, and to their coefficients in the columns' own units with their tests."""

from collections.abc import Sequence
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined, from_numpy, from_texts
from mql.errors import Error
from mql.families.classifiers.linear.design import Design, ModelRows
from mql.families.classifiers.linear.fitting import LinearFit, fit
from mql.families.classifiers.linear.model import LinearModel, LinearModels
from mql.kernels.bounds import owners_of
from mql.kernels.job import Array, Job
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.schema import CLASSES
from mql.mining.supervised.stacks import ResultSlice, Stack

# The score of a class that had no rows, as in a fold. Its probability is then 0.
_NEVER = -1000.0
_MISSING = "is missing"
# For each kind of time: the unit of its coefficient, and how many of the attribute's own units make one.
_TIME_UNITS = {"date": ("per day", 1.0), **dict.fromkeys(("time", "timestamp", "timestamptz"), ("per second", 1e6))}


class LinearNotes(NamedTuple):
    has_one_class: bool
    # The names of the attributes that the notes are about.
    separating: tuple[str, ...]
    collinear: tuple[str, ...]
    constant: tuple[str, ...]


class LearntLinear(NamedTuple):
    # The result's columns are led by `class` if there are classes.
    lines: ResultSlice
    notes: LinearNotes
    # A partition of a stack has none, since it is never stored.
    model: LinearModel | None = None


def predictor(job: Job, examples: TrainingSet) -> LinearModel:
    return _Fitted.of(ModelRows.of(job, examples)).only_model()


def predictors(job: Job, stack: Stack) -> LinearModels:
    rows = ModelRows.of(job, stack)
    if len(stack) == 1 or not rows.sample_size():
        return _Fitted.of(rows).models()
    return _side_by_side([predictors(job, stack.only(one)) for one in np.arange(len(stack))[:, None]])


def learn(job: Job, examples: TrainingSet) -> LearntLinear:
    fitted = _Fitted.of(ModelRows.of(job, examples))
    return LearntLinear(fitted.lines()[0], fitted.notes()[0], fitted.only_model())


def learn_stack(job: Job, stack: Stack) -> Sequence[LearntLinear | None]:
    if (rows := ModelRows.of(job, stack)).sample_size():
        return [None] * len(stack)
    try:
        fitted = _Fitted.of(rows)
    except Error:  # A model is too large. When they are learnt one by one, the message is about the first such.
        return [None] * len(stack)
    return list(map(LearntLinear, fitted.lines(), fitted.notes()))


class _Fitted(NamedTuple):
    outline: Stack
    design: Design
    fit: LinearFit

    @staticmethod
    def of(rows: ModelRows) -> "_Fitted":
        design, sample = Design.of(rows)
        return _Fitted(rows.outline, design, fit(rows, design, sample))

    def only_model(self) -> LinearModel:
        models = self.models()
        return LinearModel(self.outline.schema, models.scales[..., 0], models.weights[..., 0])

    def models(self) -> LinearModels:
        outline, design, layout, models = self.outline, self.design, self.design.layout, np.arange(len(self.outline))
        # scores[term, score, model]. A last row of zeros serves whatever has no term.
        scores = _with_zero(self.fit.coefficients).T
        if outline.class_count:
            has_rows, own = design.class_sizes.T > 0, _with_zero(scores.swapaxes(1, 2))
            scores = np.where(has_rows, own[:, models, layout.places.T], 0)
            totals = scores.cumsum(axis=1)[:, -1:]  # In order, so that classes without rows change no digit.
            scores = np.where(has_rows, scores - totals / has_rows.sum(axis=0), 0)
            scores[0, ~has_rows] = _NEVER
        all_effects, all_sizes = scores[layout.terms.T, :, models].swapaxes(1, 2), design.counts.sum(axis=2).T[:, None]
        base, weights = scores[0] + layout.centres[:, -1], []
        for at, (start, stop) in enumerate(pairwise(layout.starts.tolist())):
            effects, sizes = all_effects[start:stop], all_sizes[start:stop]
            is_own = np.ones((stop - start, len(models)), bool)
            if layout.is_category[at]:
                is_own[:-1] = outline.codes[at].T >= 0
            else:
                weights.append(effects[:1].copy())
                effects[0] = 0
            average = _sum(sizes / sizes.sum(axis=0) * effects, is_own)
            effects, base = effects - average, base + average
            # What no row has shown counts as missing, and if nothing was missing, as the average.
            weights.append(np.where(sizes > 0, effects, np.where(sizes[-1] > 0, effects[-1], 0)))
        counts = [outline.codes[at].shape[1] if own else None for at, own in enumerate(layout.is_category)]
        scales = np.stack([design.means.T, layout.scales.T], axis=1)
        return LinearModels(counts, outline.class_count, scales, np.concatenate([base[None], *weights]))

    def notes(self) -> list[LinearNotes]:
        names, owners = [one.name for one in self.outline.schema.attributes], self.design.owners
        flags = np.zeros((len(owners), 3, len(names)), bool)
        for kind, terms in enumerate([self.fit.is_separating, self.fit.is_collinear, owners >= 0]):
            models, places = np.nonzero(terms & (owners >= 0))
            flags[models, kind, owners[models, places]] = True
        flags[:, 2] = ~flags[:, 2]
        # Many models have the same notes.
        keys = flags.reshape(len(flags), -1).view(f"V{flags[0].size}").ravel().tolist()
        notes = {
            key: LinearNotes(
                self.outline.class_count == 1, *[tuple(compress(names, own)) for own in flags[at].tolist()]
            )
            for key, at in dict(zip(keys, range(len(keys)), strict=True)).items()
        }
        return [notes[key] for key in keys]

    def lines(self) -> list[ResultSlice]:
        """For each score: the intercept, and then each attribute's terms. A reference has 0, and no test.

        Each class must have rows, as it has in a partition.
        """
        outline, layout, attributes = self.outline, self.design.layout, self.outline.schema.attributes
        texts, labels = self._labels()
        # The intercept is put before the slots, as if it belonged to an attribute before the first.
        terms, owners = np.insert(layout.terms, 0, 0, axis=1), np.append(-1, owners_of(layout.starts))
        units, sizes = np.ones(terms.shape), [_TIME_UNITS.get(one.kind, ("", 1))[1] for one in attributes]
        units[:, 1 + layout.starts[:-1]] = np.where(layout.is_category, 1, layout.scales[:, :-1] * sizes)
        is_shown = (labels >= 0)[:, None].repeat(self.fit.estimates.shape[1], axis=1)
        models, scores, slots = np.nonzero(is_shown)
        estimates, errors, p_values = self._tested(models, scores, terms[models, slots])
        with np.errstate(over="ignore"):
            estimates, errors = (own * units[models, slots] / layout.scales[models, -1] for own in (estimates, errors))
        columns = [
            from_texts(["", *(one.name for one in attributes)]).take(from_numpy(owners[slots] + 1, slots > 0)),
            texts.take(from_numpy(labels[models, slots], labels[models, slots] > 0)),
            *(defined(own + 0.0) for own in (estimates, errors, p_values)),
        ]
        if outline.class_count:
            columns.insert(0, outline.schema.predictions(outline.codes[CLASSES][models, scores + 1]))
        return ResultSlice.cut(columns, is_shown.sum(axis=(1, 2)))

    def _labels(self) -> tuple[pa.Array, Array]:
        """The texts of the column `value`, and their places by [model, intercept and then slot].

        The place is 0 for a line without a text, and -1 where there is no line.
        """
        layout, texts, count = self.design.layout, [from_texts(["", _MISSING])], 2
        places = np.zeros((len(self.outline), 1 + layout.starts[-1]), np.int64)
        places[:, layout.starts[1:]] = np.where(layout.terms[:, layout.starts[1:] - 1] >= 0, 1, -1)
        for at, attribute in enumerate(self.outline.schema.attributes):
            own = places[:, 1 + layout.starts[at] : layout.starts[at + 1]]
            if attribute.categories is not None:
                codes = self.outline.codes[at]
                texts.append(attribute.categories.take(from_numpy(codes[codes >= 0])).cast(pa.string()))
                own[codes < 0], own[codes >= 0] = -1, count + np.arange(len(texts[-1]))
            elif attribute.kind in _TIME_UNITS:
                texts.append(from_texts([_TIME_UNITS[attribute.kind][0]]))
                own[:] = count
            else:
                continue
            count += len(texts[-1])
        return pa.concat_arrays(texts), places

    def _tested(self, models: Array, scores: Array, terms: Array) -> tuple[Array, Array, Array]:
        """For each line: its coefficient, the standard error, and the two-sided p-value."""
        from scipy.special import ndtr, stdtr

        fit, places = self.fit, (models, scores, terms)
        estimates, freedom = np.where(terms < 0, 0, fit.estimates[places]), fit.degrees_of_freedom[models]
        with np.errstate(divide="ignore", invalid="ignore"):
            # Rows cannot tell collinear terms apart, so there is nothing to test.
            errors = np.where((terms < 0) | fit.is_collinear[models, terms], np.nan, np.sqrt(fit.variances[places]))
            below = -np.abs(estimates / errors)
        return estimates, errors, 2 * (ndtr(below) if self.outline.class_count else stdtr(freedom, below))


def _side_by_side(parts: Sequence[LinearModels]) -> LinearModels:
    scales, weights = (np.concatenate(own, axis=-1) for own in zip(*(part[-2:] for part in parts), strict=True))
    return parts[0]._replace(scales=scales, weights=weights)


def _with_zero(array: Array) -> Array:
    """After the others, along the last axis."""
    return np.concatenate([array, np.zeros((*array.shape[:-1], 1))], axis=-1)


def _sum(array: Array, is_own: Array) -> Array:
    """Of array[entry, score, model], over the entries that are each model's own. Padding would change the rounding."""
    sums, counts = np.empty(array.shape[1:]), is_own.sum(axis=0)
    for count in np.unique(counts).tolist():
        own = array.transpose(2, 0, 1)[(is_own & (counts == count)).T]
        sums[:, counts == count] = own.reshape(-1, count, len(sums)).sum(axis=1).T
    return sums
