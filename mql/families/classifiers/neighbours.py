"""k-nearest neighbours (Cover and Hart, 1967): the vote, or the mean, of the K nearest rows that the model has kept."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import BIGINT, BOOLEAN, Column
from mql.errors import Error
from mql.families.classifiers.inputs import Inputs, StackedInputs, as_matrix, as_rows, centres_and_spreads
from mql.families.classifiers.spec import NEIGHBOUR_COLUMNS
from mql.families.classifiers.stacked import InRuns
from mql.families.classifiers.vectors import LARGEST, Comparison
from mql.inputs.vectors import band_of
from mql.kernels.job import Array, Job
from mql.mining.checking import are_places, require
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.miner import Findings, PredictionMiner
from mql.mining.supervised.predictor import Predictions, StackedPredictor
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import LearnStack, Stack

if TYPE_CHECKING:
    from mql.families.classifiers.voting import VoterIndex

_COMPARISON = [Column("normalize", BOOLEAN), Column("band", BIGINT)]


def _too_large(schema: Schema, values: Array) -> str | None:
    """The name of a vector with a finite number that distances cannot be measured with."""
    for attribute, span in zip(schema.attributes, schema.spans, strict=True):
        own = values[span]
        if attribute.shape and np.isfinite(own[(own > LARGEST) | (own < -LARGEST)]).any():
            return attribute.name
    return None


class Neighbours:
    def __init__(self, inputs: Inputs, k: int, how: Comparison, values: Array, targets: Array) -> None:
        self.inputs, self.k, self._how, self._values, self._targets = inputs, k, how, values, targets
        self._index: VoterIndex | None = None
        # The index is made once, and one batch keeps all the threads busy.
        self._turn = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """An executor makes its own index and lock."""
        return Neighbours, (self.inputs, self.k, self._how, self._values, self._targets)

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "Neighbours":
        examples = as_matrix(part("examples")).T
        (how,) = part("comparison").tuples() if schema.has_vectors else [Comparison()]
        ((k,),) = part("k").tuples()
        return Neighbours(Inputs.restore(schema, part("scales")), k, Comparison(*how), examples[:-1], examples[-1])

    def check(self, schema: Schema) -> None:
        self.inputs.check()
        values, targets = self._values, self._targets
        require(len(values) == schema.width and 1 <= self.k <= len(targets), "the examples")
        require(are_places(targets, schema.class_count) if schema.class_count else np.isfinite(targets), "the targets")
        lengths, band = [one.shape[-1] for one in schema.attributes if one.shape], self._how.band
        require(isinstance(band, int) and isinstance(self._how.normalize, bool), "the options")
        require(band == 0 or (len(lengths) == 1 and 0 < band < lengths[0]), "the options")
        require(self._how.normalize or not _too_large(schema, values), "the examples")
        for attribute, span in zip(schema.attributes, schema.spans, strict=True):
            if attribute.categories is not None:
                own = values[span.start]
                require(are_places(own[~np.isnan(own)], len(attribute.categories)), "the examples")

    def parts(self) -> Mapping[str, Rows]:
        k = Rows.of([Column("k", BIGINT)], [from_numpy(np.array([self.k]))])
        how = Rows.of(_COMPARISON, [from_numpy(np.array([option])) for option in self._how])
        return {
            **({"comparison": how} if self.inputs.schema.has_vectors else {}),
            "scales": self.inputs.as_rows(),
            "k": k,
            "examples": as_rows(np.vstack([self._values, self._targets]).T),
        }

    def predict(self, job: Job, values: Array) -> Predictions:
        from mql.families.classifiers.voting import VoterIndex

        with self._turn:
            if self._index is None:
                stack = Stack.of(Examples(self.inputs.schema, self._values, self._targets))
                self._index = job.run(
                    "indexing rows", lambda: VoterIndex(job, stack, self.inputs.stacked(), self.k, self._how)
                )
            return self._index.predict(job, values, np.array([0, values.shape[1]]))


class MineNeighbours(PredictionMiner[Neighbours]):
    method = "nearest neighbors"
    takes_vectors = True

    def result_columns(self) -> list[Column]:
        vectors, spans = [field.name for field in self.input.features.fields if field.type.is_list], self.options.spans
        for option in ("NORMALIZE", "WARP"):
            if option in spans and not vectors:
                hint = "name a list of numbers with OF, or make one, as in OF [jan, feb, mar] AS months"
                raise Error(f"{option} applies to a vector, and there is none", hint, spans[option])
        if self.options["WARP"] and len(vectors) > 1:
            hint = f"make them its channels, as in OF [{', '.join(vectors)}] AS series"
            raise Error(f"WARP aligns one series, and OF names {len(vectors)}", hint, spans["WARP"])
        return list(NEIGHBOUR_COLUMNS)

    def description(self) -> list[str]:
        options, fields = self.options, self.input.features.fields
        settings = [] if all(field.type.is_list for field in fields) else ["standardised"]
        if self.input.features.has_vectors:
            settings.append("vectors normalised" if options["NORMALIZE"] else "vectors as they are")
        settings += [f"dynamic time warping in a band of {100 * options['WARP']:g}%"] if options["WARP"] else []
        return [f"the {options['K']} nearest neighbours", *settings]

    def found(self) -> Findings:
        if not self.input.source.partition.columns:
            return super().found()
        # No model is kept of a partition, so its scales are all that there is to learn.
        partitions, examples = self.input.read()
        bounds, schema = np.array(partitions.bounds), examples.schema
        if not len(examples):
            return Findings(partitions, [], dict)

        def scales_of(span: slice) -> Array:
            return centres_and_spreads(examples.values[span.start], bounds)

        with self.step.timed():
            self._check(examples, int(np.diff(bounds).min()))
            scales = np.stack(self.context.job.map("learning", scales_of, schema.spans), axis=-1)
            columns = self._columns(schema, scales, np.diff(bounds))
        return Findings(partitions, [columns], dict, [len(schema.attributes)] * (len(bounds) - 1))

    def learn(self, examples: Examples) -> Neighbours:
        self._check(examples, len(examples))
        examples, k = examples.shuffled(self.context.job, self.options["SEED"]), min(self.options["K"], len(examples))
        inputs = Inputs(examples.schema, StackedInputs.of(Stack.of(examples)).scales[0])
        return Neighbours(inputs, k, self._comparison(examples.schema), examples.values, examples.targets)

    def stack_learner(self) -> LearnStack:
        from mql.families.classifiers.voting import VoterIndex, index_runs

        def index(job: Job, run: Stack) -> VoterIndex:
            return VoterIndex(job, run, StackedInputs.of(run), self.options["K"], self._comparison(run.schema))

        def learn(job: Job, stack: Stack) -> StackedPredictor:
            self._check(Examples(stack.schema, stack.values, stack.targets), int(stack.sizes.min()))
            if stack.schema.has_vectors:  # Only their means depend on the order of the rows.
                stack = stack.shuffled(self.options["SEED"])
            return InRuns(job, stack, *index_runs(job, stack), index)

        return learn

    def findings(self, learnt: Neighbours, examples: Examples) -> list[pa.Array]:
        return self._columns(examples.schema, learnt.inputs.scales.T[:2, None], np.array([len(examples)]))

    def _comparison(self, schema: Schema) -> Comparison:
        length = next((one.shape[-1] for one in schema.attributes if one.shape), 1)
        return Comparison(bool(self.options["NORMALIZE"]), band_of(self.options["WARP"], length))

    def _check(self, examples: Examples, fewest_rows: int) -> None:
        if self.options["K"] > fewest_rows:
            self.context.note("K is more than the number of rows, so all are neighbours")
        if not self.options["NORMALIZE"] and (name := _too_large(examples.schema, examples.values)):
            message = f"{name} has a number beyond {LARGEST:g}, too large to measure distances with"
            raise Error(
                message,
                f"scale it down, as in OF [x / {LARGEST:g} FOR x IN {name}], or add NORMALIZE",
                code="bad_value",
            )

    def _columns(self, schema: Schema, scales: Array, sizes: Array) -> list[pa.Array]:
        """From the means and the deviations, each as [partition, attribute], and the partitions' rows."""
        attributes = schema.attributes
        scales = np.where([one.is_category or bool(one.shape) for one in attributes], np.nan, scales)
        places = from_numpy(np.tile(np.arange(len(attributes)), len(sizes)))
        constants = (from_numpy(own.repeat(len(attributes))) for own in (sizes.clip(max=self.options["K"]), sizes))
        names = from_texts([attribute.name for attribute in attributes]).take(places)
        return [names, *map(defined, scales.reshape(2, -1)), *constants]
