"""MINE RULES PREDICTING."""

from functools import partial

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, whole
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.prediction_rules.model import PredictionRules, RuleList, RuleLists
from mql.families.prediction_rules.search import FoundRules, RuleOptions, find_rules, learn_lists
from mql.kernels.job import Job
from mql.mining.supervised.conditions import class_literals
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.miner import Findings, Learn, PredictionMiner
from mql.mining.supervised.schema import CLASSES
from mql.mining.supervised.stacks import LearnStack, ResultSlice, Stack
from mql.wording import counted, shortened


class MinedRuleList(RuleList):
    """It predicts by the rules that the statement shows, and remembers all that the search found."""

    def __init__(self, lists: RuleLists, found: FoundRules) -> None:
        super().__init__(lists)
        self.found = found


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
        job, stack = self.context.job, Stack.of(examples)
        found = find_rules(job, stack, self._rule_options())
        lists = job.run("finding rules", partial(RuleLists.of, job, stack, self._shown(found.rules, stack)))
        return MinedRuleList(lists, found)

    def findings(self, learnt: MinedRuleList, examples: Examples) -> list[pa.Array]:
        stack, found = Stack.of(examples), learnt.found
        self._note_defaults(len(examples), found.most_rmse[0])
        if not len(found.rules.figures.sets):
            self.context.note(_what_was_reached(found.closest, stack))
        return _arrays(found.rules, stack)

    def found(self) -> Findings:
        if not self.input.source.partition.columns:
            return super().found()
        in_bulk = partial(_lines, self._rule_options())

        def alone(job: Job, examples: TrainingSet) -> ResultSlice:
            return in_bulk(job, Stack.of(examples.only_block()))[0]

        partitions, _, lines = self.input.each_in_memory(lambda _: alone, self.step, in_bulk)
        if any(own.start == own.stop for own in lines):
            self.context.note("some partitions have no rule; mine one alone, with WHERE, to see how near it came")
        return Findings.of(partitions, lines, dict)

    def fold_learner(self) -> Learn:
        if self.input.source.partition.columns and (clause := self._result_clause()):
            hint = "evaluate one partition at a time, with WHERE"
            span = self.command.clauses[clause].span
            raise Error("this picks rules across partitions, which are scored apart", hint, span)
        return super().fold_learner()

    def stack_learner(self) -> LearnStack:
        return partial(learn_lists, self._rule_options())

    def _rule_options(self) -> RuleOptions:
        return RuleOptions(*(self.options[name] for name in ("SUPPORT", "CONFIDENCE", "RMSE", "DEPTH", "BEAM")))

    def _result_clause(self) -> str | None:
        return next((name for name in self.command.clauses if name in ("having", "order_by", "limit", "offset")), None)

    def _shown(self, rules: PredictionRules, stack: Stack) -> PredictionRules:
        if not self._result_clause():
            return rules
        rows = Rows.of(self.columns, _arrays(rules, stack))
        places = {condition: at for at, condition in enumerate(rows.table.column(0).to_pylist())}
        shown = self.result_clauses.apply(rows).table.column(0).to_pylist()
        return rules.take(np.array([places[condition] for condition in shown], np.int64))

    def _note_defaults(self, size: int, most_rmse: float) -> None:
        options = self._rule_options()
        name, accuracy = ("RMSE", most_rmse) if self.input.is_regression else ("CONFIDENCE", options.least_confidence)
        used = {"SUPPORT": f"COUNT {options.least_count(size)}", name: f"{accuracy:g}"}
        if chosen := [f"{name} {value}" for name, value in used.items() if name not in self.options.spans]:
            self.context.note(f"chose {' '.join(chosen)}")


def _what_was_reached(closest: PredictionRules, stack: Stack) -> str:
    (conditions, figures), size = closest, len(stack.targets)
    if not len(figures.sets):
        most = np.bincount(stack.targets).max() if stack.class_count else size
        return f"no rule meets SUPPORT: at best one gets {most:,} of the {counted(size, 'row')} right"
    condition = shortened(conditions.sql(stack.schema)[0].as_py(), 200)
    if stack.class_count:
        prediction = class_literals(stack.schema)[int(figures.predictions[0])]
        reached = f"confidence {figures.accuracies[0]:g}"
    else:
        prediction, reached = f"{figures.predictions[0]:g}", f"RMSE {figures.accuracies[0]:g}"
    rows = f"where {condition}" if conditions.sizes[0] else "for all rows"
    return f"found no rule; the best with enough support reached {reached}, by predicting {prediction} {rows}"


def _lines(options: RuleOptions, job: Job, stack: Stack) -> list[ResultSlice]:
    rules = find_rules(job, stack, options).rules
    return ResultSlice.cut(_arrays(rules, stack), np.bincount(rules.figures.sets, minlength=len(stack)))


def _arrays(rules: PredictionRules, stack: Stack) -> list[pa.Array]:
    sets, predictions, counts, lhs_counts, accuracies, _ = rules.figures
    if stack.class_count:
        predictions = stack.codes[CLASSES][sets, predictions.astype(np.int64)]
    return [
        rules.conditions.sql(stack.schema, stack.codes, sets),
        whole(stack.schema.predictions(predictions)),
        *map(from_numpy, (counts, counts / stack.sizes[sets], accuracies, lhs_counts)),
    ]
