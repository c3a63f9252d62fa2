"""Rules with their exact figures, and a list of them as a model: the first rule that matches a row predicts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined, from_numpy, list_array
from mql.data.rows import Rows
from mql.data.types import BIGINT, BOOLEAN, DOUBLE, Column
from mql.kernels.job import Array, Job
from mql.mining.checking import are_places, are_shares, require
from mql.mining.supervised.conditions import Among, Range, Term, class_literals, conjunction_sql, merged, number_literal
from mql.mining.supervised.examples import Examples, unit_of
from mql.mining.supervised.model import PredictiveModel
from mql.mining.supervised.portable import double_literal
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema

Terms = tuple[Term, ...]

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


@dataclass(frozen=True)
class Rule:
    terms: Terms
    # A class's place, or a value.
    prediction: float
    count: int
    lhs_count: int
    # Confidence, or for regression the root mean square error.
    accuracy: float
    # Each class's share of the rule's rows. Empty for regression.
    shares: Array

    def rank(self) -> tuple[float, int]:
        """The more accurate first, then the larger."""
        return -self.accuracy if self.shares.size else self.accuracy, -self.count


def covered(terms: Terms, values: Array) -> Array:
    rows = np.ones(values.shape[1], bool)
    for term in terms:
        rows &= term.holds(values[term.attribute])
    return rows


def judge(examples: Examples, terms: Terms, rows: Array, label: int | None = None) -> Rule:
    """The rule that covers these rows. Without a label it predicts their commonest class, or their mean."""
    targets, terms = examples.targets[rows], tuple(sorted(merged(terms), key=lambda term: term.attribute))
    if class_count := examples.schema.class_count:
        counts = np.bincount(targets, minlength=class_count)
        label, shares = int(counts.argmax()) if label is None else label, counts / len(targets)
        return Rule(terms, label, int(counts[label]), len(targets), float(shares[label]), shares)
    # Sorted and measured from the median, so that the order of rows does not matter and equal values have no error.
    unit = unit_of(targets)
    targets = np.sort(targets) / unit
    median = targets[len(targets) // 2]
    mean, rmse = float(median + np.mean(targets - median)), float(np.std(targets - median))
    return Rule(terms, mean * unit, len(targets), len(targets), rmse * unit, np.empty(0))


class RuleList:
    def __init__(self, rules: Sequence[Rule]) -> None:
        """The last rule is the default, and has no terms."""
        self.rules = rules

    def predict(self, job: Job, values: Array) -> Predictions:
        first, (said, shares) = self._first_matches(values), self._outputs
        # A rule for a rare class predicts it even where another class is likelier.
        return Predictions(shares, said.astype(np.int32), first) if shares.size else Predictions(said[first])

    @cached_property
    def _outputs(self) -> tuple[Array, Array]:
        return np.array([rule.prediction for rule in self.rules]), np.array([rule.shares for rule in self.rules])

    def sql(self, schema: Schema) -> str:
        classes = class_literals(schema) if schema.class_count else []
        said = [classes[int(rule.prediction)] if classes else number_literal(rule.prediction) for rule in self.rules]
        return self._first_match_sql(schema, said)

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        return self._first_match_sql(schema, [double_literal(rule.shares[of_class]) for rule in self.rules])

    def _first_match_sql(self, schema: Schema, outputs: Sequence[str]) -> str:
        *said, default = outputs
        cases = [
            f"  WHEN {conjunction_sql(schema, rule.terms)} THEN {prediction}"
            for rule, prediction in zip(self.rules[:-1], said, strict=True)
        ]
        return "\n".join(["CASE", *cases, f"  ELSE {default}", "END"]) if cases else default

    def check(self, schema: Schema) -> None:
        rules, attributes, class_count = self.rules, schema.attributes, schema.class_count
        require(bool(rules) and not rules[-1].terms, "the rules")
        require([rule.shares.shape == (class_count,) and are_shares(rule.shares) for rule in rules], "the shares")
        require(not class_count or are_places(np.array([rule.prediction for rule in rules]), class_count), "the rules")
        for term in (term for rule in rules for term in rule.terms):
            require(0 <= term.attribute < len(attributes), "the terms")
            if isinstance(term, Among):
                known = len(attributes[term.attribute].categories or ())
                require(are_places(np.array(list(term.categories)), known), "the terms")
            else:
                require(term.high is not None, "the terms")

    def parts(self) -> dict[str, Rows]:
        rules = self.rules
        figures = [
            _column([rule.prediction for rule in rules], float),
            _column([rule.count for rule in rules], int),
            _column([rule.lhs_count for rule in rules], int),
            _column([rule.accuracy for rule in rules], float),
            _list_column([rule.shares.tolist() for rule in rules], float),
        ]
        terms = [term for rule in rules for term in rule.terms]
        bounds = np.array([(term.low, term.high) if isinstance(term, Range) else (None, None) for term in terms], float)
        tests = [
            _column([at for at, rule in enumerate(rules) for _ in rule.terms], int),
            _column([term.attribute for term in terms], int),
            *map(defined, bounds.reshape(-1, 2).T),
            _list_column([sorted(term.categories) if isinstance(term, Among) else [] for term in terms], int),
            _column([term.with_missing for term in terms], bool),
        ]
        return {"rules": Rows.of(_RULES, figures), "terms": Rows.of(_TERMS, tests)}

    def _first_matches(self, values: Array) -> Array:
        first = np.empty(values.shape[1], np.int32)
        for at, rule in reversed(list(enumerate(self.rules))):
            first[covered(rule.terms, values)] = at
        return first


class RuleListModel(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> RuleList:
        figures = list(part("rules").tuples())
        terms: list[list[Term]] = [[] for _ in figures]
        for rule, attribute, low, high, categories, with_missing in part("terms").tuples():
            if schema.attributes[attribute].is_category:
                terms[rule].append(Among(attribute, frozenset(categories), with_missing))
            else:
                terms[rule].append(Range(attribute, low, high, with_missing))
        return RuleList(
            [
                Rule(tuple(own), prediction, count, lhs_count, accuracy, np.array(shares))
                for own, (prediction, count, lhs_count, accuracy, shares) in zip(terms, figures, strict=True)
            ]
        )


def _column(values: Sequence[float], kind: type) -> pa.Array:
    return from_numpy(np.array(values, kind))


def _list_column(lists: Sequence[Sequence[float]], kind: type) -> pa.Array:
    return list_array(np.cumsum([0, *map(len, lists)]), _column([value for own in lists for value in own], kind))
