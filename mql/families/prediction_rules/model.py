"""Rules with their exact figures, and lists of them as models: the first rule that matches a row predicts."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import NamedTuple

import numpy as np

from mql.data.arrow import defined, from_numpy, list_array, rows_as_lists
from mql.data.rows import Rows
from mql.data.types import BIGINT, BOOLEAN, DOUBLE, Column
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job, read_only
from mql.mining.checking import are_places, are_shares, require
from mql.mining.supervised.conditions import class_literals, number_literal
from mql.mining.supervised.conjunctions import Conjunctions
from mql.mining.supervised.model import PredictiveModel
from mql.mining.supervised.portable import double_literal
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import Stack

_RULES = [
    Column("prediction", DOUBLE),
    *(Column(name, BIGINT) for name in ("count", "lhs_count")),
    Column("accuracy", DOUBLE),
    Column("shares", DOUBLE.list_of()),
]
_TERMS = [
    *(Column(name, BIGINT) for name in ("rule", "attribute")),
    *(Column(name, DOUBLE) for name in ("low", "high")),
    Column("categories", BIGINT.list_of()),
    Column("with_missing", BOOLEAN),
]
_NO_CLASSES = np.empty(0, np.int32)


class RuleFigures(NamedTuple):
    """Of some rules, each of one set of a stack."""

    sets: Array
    # A class's place, or a value.
    predictions: Array
    counts: Array
    lhs_counts: Array
    # Confidence, or for regression the root mean square error.
    accuracies: Array
    # shares[rule, class] of the rule's rows. For regression it has no columns.
    shares: Array

    @staticmethod
    def of(stack: Stack, is_covered: Array, label: int | None = None) -> "RuleFigures":
        """A rule for each set that has such rows. Without a label it predicts their commonest class, or mean."""
        from mql.kernels.prediction_rules.figures import summarise

        sizes = np.diff(is_covered.nonzero()[0].searchsorted(stack.bounds))
        sets = sizes.nonzero()[0]
        targets, sizes, places = stack.targets[is_covered], sizes[sets], np.arange(len(sets))
        if not (class_count := stack.class_count):
            summarise(sorted_within(targets, sizes), sizes.cumsum(), True, figures := np.empty((2, len(sets))))
            return RuleFigures(sets, figures[0], sizes, sizes, figures[1], np.empty((len(sets), 0)))
        cells = (places * class_count).repeat(sizes) + targets
        counts = np.bincount(cells, minlength=len(sets) * class_count).reshape(-1, class_count)
        labels = counts.argmax(axis=1) if label is None else np.full(len(sets), label)
        right = counts[places, labels]
        return RuleFigures(sets, labels.astype(np.float64), right, sizes, right / sizes, counts / sizes[:, None])

    @staticmethod
    def joined(parts: Sequence["RuleFigures"]) -> "RuleFigures":
        return RuleFigures(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, places: Array) -> "RuleFigures":
        return RuleFigures(*(column[places] for column in self))


class PredictionRules(NamedTuple):
    conditions: Conjunctions
    figures: RuleFigures

    def take(self, places: Array) -> "PredictionRules":
        return PredictionRules(self.conditions.take(places), self.figures.take(places))


def sorted_within(values: Array, sizes: Array) -> Array:
    """Each run of so many values, sorted. Those given may be reordered."""
    if len(sizes) <= 1:
        values.sort()
        return values
    order = values.argsort()
    owners = np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))).repeat(sizes)
    return values[order[owners[order].argsort(kind="stable")]]


class Matcher:
    """Finds the first rule of its set that each row meets. The rules are in the order of their sets."""

    def __init__(self, conditions: Conjunctions, sets: Array, set_count: int) -> None:
        self._conditions = conditions
        rule_bounds = sets.searchsorted(np.arange(set_count + 1))
        self._bounds = rule_bounds, bounds_of(conditions.sizes), bounds_of(conditions.category_counts)
        self._category_count = int(conditions.categories.max(initial=-1)) + 1

    def first(self, job: Job, values: Array, bounds: Array, must_get: tuple[Array, Array] | None = None) -> Array:
        """-1 for none. Given the rules' labels and the rows' classes, a rule that would get none right takes none."""
        from mql.kernels.prediction_rules.matching import first_matches

        size, (labels, classes) = values.shape[1], must_get or (_NO_CLASSES, _NO_CLASSES)
        first, rows = np.full(size, -1, np.int32), np.empty((2, size), np.int32)
        values, bounds, labels, classes = map(read_only, map(np.ascontiguousarray, (values, bounds, labels, classes)))
        is_member = np.zeros(self._category_count + 2, bool)
        first_matches(
            self._conditions, *self._bounds, values, bounds, labels, classes, rows, is_member, first, job.cancelled
        )
        if job.cancelled[0]:
            raise CancelledError
        return first


class RuleLists:
    """A list for each set of a stack. The figures of all the rules are followed by those of each set's default."""

    def __init__(self, conditions: Conjunctions, figures: RuleFigures) -> None:
        self.conditions, self.figures, count = conditions, figures, len(conditions.sizes)
        self._matcher = Matcher(conditions, figures.sets[:count], len(figures.sets) - count)
        self._defaults = np.arange(count, len(figures.sets), dtype=np.int32)

    @staticmethod
    def of(job: Job, stack: Stack, rules: PredictionRules) -> "RuleLists":
        """A default is for the rows that no rule matches, or for all if there are none such."""
        is_left = Matcher(rules.conditions, rules.figures.sets, len(stack)).first(job, stack.values, stack.bounds) < 0
        is_left |= ~np.logical_or.reduceat(is_left, stack.bounds[:-1]).repeat(stack.sizes)
        return RuleLists(rules.conditions, RuleFigures.joined([rules.figures, RuleFigures.of(stack, is_left)]))

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        first, said, shares = self._matcher.first(job, values, bounds), self.figures.predictions, self.figures.shares
        first = np.where(first < 0, self._defaults.repeat(bounds[1:] - bounds[:-1]), first)
        # A rule for a rare class predicts it even where another class is likelier.
        return Predictions(shares, said.astype(np.int32), first) if shares.size else Predictions(said[first])


class RuleList:
    """The list of one set, as a model."""

    def __init__(self, lists: RuleLists) -> None:
        self._lists, self._conditions, self._figures = lists, lists.conditions, lists.figures

    def predict(self, job: Job, values: Array) -> Predictions:
        return self._lists.predict(job, values, np.array([0, values.shape[1]]))

    def sql(self, schema: Schema) -> str:
        classes = class_literals(schema) if schema.class_count else []
        said = [classes[int(one)] if classes else number_literal(one) for one in self._figures.predictions.tolist()]
        return self._first_match_sql(schema, said)

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        return self._first_match_sql(schema, list(map(double_literal, self._figures.shares[:, of_class])))

    def _first_match_sql(self, schema: Schema, outputs: Sequence[str]) -> str:
        *said, default = outputs
        conditions = self._conditions.sql(schema).to_pylist()
        cases = [f"  WHEN {condition} THEN {output}" for condition, output in zip(conditions, said, strict=True)]
        return "\n".join(["CASE", *cases, f"  ELSE {default}", "END"]) if cases else default

    def check(self, schema: Schema) -> None:
        terms, figures, attributes, class_count = self._conditions, self._figures, schema.attributes, schema.class_count
        require(figures.shares.shape[1] == class_count and are_shares(figures.shares), "the shares")
        require(not class_count or are_places(figures.predictions, class_count), "the rules")
        require(are_places(terms.attributes, len(attributes)), "the terms")
        is_category = np.array([one.is_category for one in attributes])[terms.attributes]
        require((np.isnan(terms.highs) == is_category) & (np.isnan(terms.lows) >= is_category), "the terms")
        known = np.array([len(one.categories or ()) for one in attributes])[terms.attributes]
        require(are_places(terms.categories, known.repeat(terms.category_counts)), "the terms")
        owners = np.arange(len(known)).repeat(terms.category_counts)
        require((np.diff(terms.categories) > 0) | (np.diff(owners) > 0), "the terms")

    def parts(self) -> dict[str, Rows]:
        terms, figures = self._conditions, self._figures
        tests = [
            from_numpy(np.arange(len(terms.sizes)).repeat(terms.sizes)),
            from_numpy(terms.attributes),
            *map(defined, (terms.lows, terms.highs)),
            list_array(bounds_of(terms.category_counts), terms.categories),
            from_numpy(terms.with_missing),
        ]
        rules = [*map(from_numpy, figures[1:5]), rows_as_lists(figures.shares)]
        return {"rules": Rows.of(_RULES, rules), "terms": Rows.of(_TERMS, tests)}


class RuleListModel(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> RuleList:
        """The last of the stored rules is the default, and has no terms."""
        figures, terms = list(part("rules").tuples()), list(part("terms").tuples())
        rules, attributes, lows, highs, lists, with_missing = zip(*terms, strict=True) if terms else [()] * len(_TERMS)
        require(figures and are_places(np.array(rules, np.int64), len(figures) - 1), "the rules")
        *columns, shares = zip(*figures, strict=True)
        require(len(set(map(len, shares))) == 1, "the shares")
        conditions = Conjunctions(
            np.bincount(np.array(rules, np.int64), minlength=len(figures) - 1),
            np.array(attributes, np.int64),
            np.array(lows, np.float64),
            np.array(highs, np.float64),
            np.array(with_missing, bool),
            np.array(list(map(len, lists)), np.int64),
            np.array([category for own in lists for category in own], np.int64),
        )
        numbers = map(np.array, [*columns, shares], (np.float64, np.int64, np.int64, np.float64, np.float64))
        return RuleList(RuleLists(conditions, RuleFigures(np.zeros(len(figures), np.int64), *numbers)))
