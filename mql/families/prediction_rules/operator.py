"""MINE RULES PREDICTING."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from mql.binder.options import Amount
from mql.data.arrow import from_numpy, from_texts, whole
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.prediction_rules.model import Rule, RuleList, covered, judge
from mql.families.prediction_rules.search import FoundRules, RuleThresholds, find_rules
from mql.mining.supervised.conditions import class_literals, conjunction_sql
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.miner import Learn, PredictionMiner
from mql.wording import counted, shortened


class MinedRuleList(RuleList):
    """It predicts by the rules that the statement shows, and remembers all that the search found."""

    def __init__(
        self, shown: Sequence[Rule], examples: Examples, found: FoundRules, thresholds: RuleThresholds
    ) -> None:
        left = np.ones(len(examples), bool)
        for rule in shown:
            left &= ~covered(rule.terms, examples.values)
        super().__init__([*shown, judge(examples, (), left if left.any() else ~left)])
        self.found, self.thresholds = found, thresholds


class MinePredictionRules(PredictionMiner[MinedRuleList]):
    method = "rule list"

    def result_columns(self) -> list[Column]:
        name, spans, is_regression = self.input.name, self.options.spans, self.input.is_regression
        if is_regression and "CONFIDENCE" in spans:
            hint = "bound the error with RMSE, or write PREDICTING CLASS"
            raise Error(f"{name} is predicted as a number, so its rules have no confidence", hint, spans["CONFIDENCE"])
        if not is_regression and "RMSE" in spans:
            hint = "write CONFIDENCE, or for a number PREDICTING VALUE"
            raise Error(f"{name} is predicted as a class, so its rules have no RMSE", hint, spans["RMSE"])
        return self.condition_columns()

    def description(self) -> list[str]:
        tests = counted(self.options["DEPTH"], "test")
        return [f"rules of up to {tests}", f"by covering with a beam of {self.options['BEAM']}"]

    def learn(self, examples: Examples) -> MinedRuleList:
        thresholds = self._thresholds(examples)
        found = find_rules(self.context.job, examples, thresholds)
        return MinedRuleList(self._shown(found.rules, examples), examples, found, thresholds)

    def findings(self, learnt: MinedRuleList, examples: Examples) -> list[pa.Array]:
        if not self.input.source.partition.columns:
            self._note_defaults(learnt.thresholds)
            if not learnt.found.rules:
                self.context.note(self._what_was_reached(learnt.found.closest, examples))
        elif not learnt.found.rules:
            self.context.note("some partitions have no rule; mine one alone, with WHERE, to see how near it came")
        return _arrays(learnt.found.rules, examples)

    def fold_learner(self) -> Learn:
        if self.input.source.partition.columns and (clause := self._result_clause()):
            hint = "evaluate one partition at a time, with WHERE"
            span = self.command.clauses[clause].span
            raise Error("this picks rules across partitions, which are scored apart", hint, span)
        return super().fold_learner()

    def _thresholds(self, examples: Examples) -> RuleThresholds:
        options, size = self.options, len(examples)
        # In a small table 1% is a row or two, and any accident would make a rule.
        support = options["SUPPORT"] or Amount(number=math.ceil(max(size / 100, math.sqrt(size) / 2)))
        rmse = options["RMSE"]
        if rmse is None:
            rmse = judge(examples, (), np.ones(size, bool)).accuracy / 2 if self.input.is_regression else 0.0
        return RuleThresholds(support.at_least(size), options["CONFIDENCE"], rmse, options["DEPTH"], options["BEAM"])

    def _result_clause(self) -> str | None:
        return next((name for name in self.command.clauses if name in ("having", "order_by", "limit", "offset")), None)

    def _shown(self, rules: list[Rule], examples: Examples) -> list[Rule]:
        if self.input.source.partition.columns or not self._result_clause():
            return rules
        rows = Rows.of(self.columns, _arrays(rules, examples))
        by_condition = dict(zip(rows.table.column(0).to_pylist(), rules, strict=True))
        return [by_condition[condition] for condition in self.result_clauses.apply(rows).table.column(0).to_pylist()]

    def _note_defaults(self, thresholds: RuleThresholds) -> None:
        accuracy = (
            ("RMSE", thresholds.most_rmse) if self.input.is_regression else ("CONFIDENCE", thresholds.least_confidence)
        )
        used = {"SUPPORT": f"COUNT {thresholds.least_count}", accuracy[0]: f"{accuracy[1]:g}"}
        if chosen := [f"{name} {value}" for name, value in used.items() if name not in self.options.spans]:
            self.context.note(f"chose {' '.join(chosen)}")

    def _what_was_reached(self, closest: Rule | None, examples: Examples) -> str:
        if closest is None:
            most = judge(examples, (), np.ones(len(examples), bool)).count
            return f"no rule meets SUPPORT: at best one gets {most:,} of the {counted(len(examples), 'row')} right"
        condition = shortened(conjunction_sql(examples.schema, closest.terms), 200)
        if self.input.is_regression:
            prediction, reached = f"{closest.prediction:g}", f"RMSE {closest.accuracy:g}"
        else:
            prediction = class_literals(examples.schema)[int(closest.prediction)]
            reached = f"confidence {closest.accuracy:g}"
        rows = f"where {condition}" if closest.terms else "for all rows"
        return f"found no rule; the best with enough support reached {reached}, by predicting {prediction} {rows}"


def _arrays(rules: Sequence[Rule], examples: Examples) -> list[pa.Array]:
    counts = np.array([rule.count for rule in rules], np.int64)
    return [
        from_texts([conjunction_sql(examples.schema, rule.terms) for rule in rules]),
        whole(examples.schema.predictions(np.array([rule.prediction for rule in rules]))),
        from_numpy(counts),
        from_numpy(counts / len(examples)),
        from_numpy(np.array([rule.accuracy for rule in rules], np.float64)),
        from_numpy(np.array([rule.lhs_count for rule in rules], np.int64)),
    ]
