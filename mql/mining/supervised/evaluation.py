"""The forms of EVALUATE for a model that predicts a column. Each is written once, for a stored model and for folds."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from mql.binder.options import Options
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.inputs.partitions import Partitions, with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Job
from mql.mining.models import BoundModel
from mql.mining.supervised.curves import CURVES
from mql.mining.supervised.examples import Examples, TrainingSet
from mql.mining.supervised.importance import IMPORTANCE_COLUMNS, permutation_importance
from mql.mining.supervised.predictor import Learn, Predictor
from mql.mining.supervised.request import Request, check_request
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.scores import ScoreSums, score_columns
from mql.mining.supervised.trials import Assess, Assessment, Trial, Trials
from mql.wording import counted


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
            return partitions.gather(self._source, self.columns, [one.arrays for one in each])

        return BoundModel(self.columns, run, chart_data=lambda: chart_data)


def _check_forms(options: Options) -> None:
    for form, others in (("IMPORTANCE", ("CURVE", "THRESHOLD", "CLASS")), ("CURVE", ("THRESHOLD",))):
        for other in others:
            if form in options.spans and other in options.spans:
                raise Error(f"{form} has no use for {other}", f"leave {other} out", options.spans[other])


def check_folds(rows: int, folds: int) -> None:
    if rows < folds:
        raise Error(f"{counted(rows, 'row')} cannot make {folds} folds", "lower FOLDS, or use more rows")


def cross_validated(
    assess: Assess,
    request: Request,
    whole: Schema,
    learn: Learn,
    folds: int,
    seed: int,
    job: Job,
    examples: TrainingSet,
) -> Assessment:
    """k-fold cross-validation: each row is predicted by a model that was learnt from the other folds."""
    check_folds(len(examples), folds)

    def each() -> Iterator[Trial]:
        for others, held in examples.splits(folds, seed):
            yield learn(job, others), held

    return assess(job, Trials(examples, request.within(whole, examples.schema), each()))


def _scores(class_count: int | None, target: str | None, job: Job, trials: Trials) -> Assessment:
    """With the target's name, it also gives the chart data."""
    request, schema = trials.request, trials.examples.schema

    def score(predictor: Predictor, job: Job, some: Examples) -> ScoreSums:
        return ScoreSums.of(schema.class_count, some.targets, request.to_score(job, predictor, schema, some.values))

    sums = trials.fold(score, ScoreSums.merged)
    chart_data = None if target is None else sums.chart_data(target, schema)
    return Assessment(sums.scores(class_count, request.of_class), chart_data)
