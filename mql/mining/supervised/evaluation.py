"""The forms of EVALUATE for a model that predicts a column. Each is written once, for a stored model and for folds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np

from mql.binder.options import Options
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.inputs.partitions import Partitions, with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array, Job
from mql.mining.models import BoundModel
from mql.mining.supervised.curves import CURVES
from mql.mining.supervised.examples import TrainingSet
from mql.mining.supervised.importance import IMPORTANCE_COLUMNS, permutation_importance
from mql.mining.supervised.predictor import Learn
from mql.mining.supervised.request import Request, check_request
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.scores import ScoreSums, merged, score_arrays, score_columns, score_sums
from mql.mining.supervised.stacks import LearnStack, Stack, cut_by_weight, joined, thread_capacity
from mql.mining.supervised.trials import Assess, Assessment, Trial, Trials
from mql.wording import counted

# The training sets of all the folds that are learnt at once have about so many values.
_FOLDED_VALUES = 1 << 17


class Evaluation:
    """What the options ask for, checked against a model of so many classes, or of values."""

    def __init__(self, source: Source, options: Options, target: str, class_count: int | None) -> None:
        _check_forms(options)
        check_request(options, class_count)
        self._source = source
        self.is_scores = not {"CURVE", "IMPORTANCE"} & options.spans.keys()
        self.assess: Assess
        own: Sequence[Column]
        if "CURVE" in options.spans:
            own, self.assess = CURVES[options["CURVE"]]
        elif "IMPORTANCE" in options.spans:
            own, self.assess = IMPORTANCE_COLUMNS, partial(permutation_importance, class_count, options["SEED"])
        else:
            own = score_columns(class_count, "CLASS" in options.spans)
            self.assess = partial(_scores, class_count, None if source.partition.columns else target)
        self.columns = with_partition_keys(source, own)

    def bound(self, assessed: Callable[[], tuple[Partitions, Sequence[Assessment]]]) -> BoundModel:
        chart_data: object = None

        def run() -> Rows:
            nonlocal chart_data
            partitions, each = assessed()
            chart_data = each[0].chart_data if each else None
            for note in dict.fromkeys(note for one in each for note in one.notes):
                self._source.context.note(note)
            if not each:
                return self._source.context.database.no_rows(self.columns)
            columns, sizes = joined([one.lines for one in each])
            return Rows.of(self.columns, [*partitions.lead(sizes), *columns])

        return BoundModel(self.columns, run, chart_data=lambda: chart_data)


def _check_forms(options: Options) -> None:
    for form, others in (("IMPORTANCE", ("CURVE", "THRESHOLD", "CLASS")), ("CURVE", ("THRESHOLD",))):
        for other in others:
            if form in options.spans and other in options.spans:
                raise Error(f"{form} has no use for {other}", f"leave {other} out", options.spans[other])


def check_folds(source: Source, partitions: Partitions, folds: int) -> None:
    """A partition without rows has nothing to learn, and is passed over."""
    sizes = np.diff(partitions.bounds)
    if not len(small := np.flatnonzero((sizes > 0) & (sizes < folds))):
        return
    shortfall = f"{counted(int(sizes[small[0]]), 'row')} cannot make {folds} folds"
    if not source.partition.columns:
        raise Error(shortfall, "lower FOLDS, or use more rows")
    others = f"; nor can those of {counted(len(small) - 1, 'other partition')}" if len(small) > 1 else ""
    kept = f"FROM (FROM source QUALIFY count(target) OVER (PARTITION BY key) >= {folds})"
    raise Error(
        f"where {partitions.named(source, int(small[0]))}, {shortfall}{others}",
        f"lower FOLDS, or leave such partitions out, as in {kept}",
    )


def foldable(job: Job, stack: Stack, request: Request, folds: int) -> Iterator[tuple[Array, Request]]:
    """Runs of sets that have one request, and whose folds are small enough to stack. Too few rows are left out."""
    weights = stack.sizes * folds * (len(stack.values) + 1)
    budget = min(_FOLDED_VALUES, thread_capacity(job) / 128)
    for sets, own in request.by_stack(stack):
        sets = sets[(stack.sizes[sets] >= folds) & (weights[sets] <= budget)]
        if len(sets):
            yield from ((sets[run], own) for run in cut_by_weight(weights[sets], budget))


class CrossValidation(NamedTuple):
    """k-fold cross-validation: each row is predicted by a model that was learnt from the other folds."""

    assess: Assess
    request: Request
    # That of all the partitions.
    schema: Schema
    learn: Learn
    learn_stack: LearnStack
    folds: int
    seed: int

    def alone(self, job: Job, examples: TrainingSet) -> Assessment:
        # A generator would keep the rows that were learnt from, until the next fold.
        each = starmap(
            lambda others, held: Trial(self.learn(job, others), held), examples.splits(self.folds, self.seed)
        )
        return self.assess(job, Trials(examples, self.request.within(self.schema, examples.schema), each))[0]

    def in_bulk(self, job: Job, stack: Stack) -> list[Assessment | None]:
        found = dict[int, Assessment]()
        for sets, request in foldable(job, stack, self.request, self.folds):
            others, held, _ = (some := stack.only(sets)).splits(self.folds, self.seed)
            trials = Trials(some, request, [Trial.stacked(self.learn_stack(job, others), held)])
            found.update(zip(sets.tolist(), self.assess(job, trials), strict=True))
        return list(map(found.get, range(len(stack))))


def assessed_sums(
    class_count: int | None, target: str | None, request: Request, schema: Schema, sums: ScoreSums
) -> list[Assessment]:
    """With the target's name, it also gives the chart data."""
    arrays = score_arrays(sums, class_count, request.of_class)
    chart_data = None if target is None else sums.chart_data(target, schema)
    return Assessment.each(arrays, np.ones(len(arrays[0]), np.int64), chart_data)


def _scores(class_count: int | None, target: str | None, job: Job, trials: Trials) -> list[Assessment]:
    sums = trials.fold(job, trials.request.to_score, partial(score_sums, trials.class_count), merged)
    return assessed_sums(class_count, target, trials.request, trials.examples.schema, sums)
