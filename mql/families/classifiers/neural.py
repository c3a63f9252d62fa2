"""A multilayer perceptron of rectified linear units, trained by Adam (Kingma and Ba, 2015)."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.classifiers.inputs import (
    Inputs,
    StackedInputs,
    as_matrix,
    as_rows,
    centres_and_spreads,
    check_points,
    input_counts,
    z_scores,
)
from mql.families.classifiers.spec import NETWORK_COLUMNS
from mql.families.classifiers.stacked import InRuns, StackMiner, softmax
from mql.kernels.blas import one_blas_thread
from mql.kernels.bounds import bounds_of
from mql.kernels.job import Array, Job
from mql.kernels.links import ranges
from mql.mining.checking import require
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import LearnStack, ResultSlice, Stack, alike_runs, thread_capacity

_BATCH = 200
# Beyond this, the last layer's weights and sums could overflow.
_LARGEST_TARGET = 1e280
# Training takes 100 passes over the rows, within these bounds on its batches, but never less than two passes.
_PASSES, _FEWEST_BATCHES, _MOST_BATCHES = 100, 1000, 10_000
_BATCHES_AT_ONCE = 25
# Weight decay over the whole table, so that it matters less as rows are added.
_DECAY_FOR_CLASSES, _DECAY_FOR_VALUES = 1.0, 0.1
_PREDICTED_AT_ONCE = 1024
# Networks are trained together while their buffers take about so many bytes, which stay in a core's cache.
_CACHE_BYTES = 1 << 21


class NeuralNetwork(NamedTuple):
    inputs: Inputs
    # A row for each input and a last for the bias, and a column for each unit. The last layer gives the value,
    # or a logit for each class.
    layers: Sequence[Array]

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "NeuralNetwork":
        inputs, weights, layers = Inputs.restore(schema, part("scales")), part("weights"), []
        size = max(len(inputs.names()), 1) + 1
        while len(weights):
            layers.append(as_matrix(weights.slice(0, size)))
            weights, size = weights.slice(size), layers[-1].shape[1] + 1
        return NeuralNetwork(inputs, layers)

    def check(self, schema: Schema) -> None:
        self.inputs.check()
        size = max(len(self.inputs.names()), 1)
        for layer in self.layers:
            require(len(layer) == size + 1 and layer.size and np.isfinite(layer).all(), "the weights")
            size = layer.shape[1]
        require(bool(self.layers) and size == max(schema.class_count, 1), "the weights")

    def parts(self) -> Mapping[str, Rows]:
        tables = [as_rows(layer) for layer in self.layers]
        return {
            "scales": self.inputs.as_rows(),
            "weights": Rows(tables[0].columns, pa.concat_tables(rows.table for rows in tables)),
        }

    def predict(self, job: Job, values: Array) -> Predictions:
        networks = _Networks(
            self.inputs.stacked(), [layer[None] for layer in self.layers], self.inputs.schema.class_count
        )
        return networks.predict(job, values, np.array([0, values.shape[1]]))


class _Networks(NamedTuple):
    """A network for each set of a stack. All have as many inputs."""

    inputs: StackedInputs
    # As in `NeuralNetwork`, with a first axis for the set.
    layers: Sequence[Array]
    class_count: int

    def one(self, at: int, schema: Schema) -> NeuralNetwork:
        return NeuralNetwork(Inputs(schema, self.inputs.scales[at]), [layer[at] for layer in self.layers])

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        outputs = np.empty((values.shape[1], self.layers[-1].shape[2]))

        def predict_from(start: int) -> None:
            """The next rows of each set. A product's sums depend on its shape, so none is padded."""
            sizes = (np.diff(bounds) - start).clip(0, _PREDICTED_AT_ONCE)
            rows, own_bounds = ranges(bounds[:-1] + start, sizes), bounds_of(sizes)
            points = self.inputs.points(job, values.take(rows, axis=1), own_bounds)
            if len(sizes) == 1:
                outputs[rows] = _forward(self.layers, points[None])[0]
                return
            for size in set(sizes.tolist()) - {0}:
                sets = np.flatnonzero(sizes == size)
                places = own_bounds[sets, None] + np.arange(size)
                outputs[rows[places]] = _forward([layer[sets] for layer in self.layers], points[places])

        with one_blas_thread():
            job.map("predicting", predict_from, range(0, np.diff(bounds).max(), _PREDICTED_AT_ONCE))
        return Predictions(softmax(outputs) if self.class_count else outputs[:, 0])


def _forward(layers: Sequence[Array], signals: Array) -> Array:
    """From signals[network, row, input] to the last layer's sums. Without a kernel, PREDICT need not load numba."""
    for layer in layers[:-1]:
        signals = signals @ layer[:, :-1]
        signals += layer[:, -1:]
        np.maximum(signals, 0.0, out=signals)
    return signals @ layers[-1][:, :-1] + layers[-1][:, -1:]


class MineNeuralNetwork(StackMiner[NeuralNetwork]):
    method = "neural network"

    def result_columns(self) -> list[Column]:
        return list(NETWORK_COLUMNS)

    def description(self) -> list[str]:
        return [f"a neural network with LAYERS {list(self.options['LAYERS'])}", "standardised"]

    def learn(self, examples: Examples) -> NeuralNetwork:
        job = self.context.job
        stack = Stack.of(examples.shuffled(job, self.options["SEED"]))
        return job.run("training", lambda: self._learn_alike(job, stack)).one(0, examples.schema)

    def stack_findings(self, job: Job, stack: Stack) -> list[ResultSlice]:
        stack, lines = stack.shuffled(self.options["SEED"]), {}
        for sets in self._runs(job, stack)[0]:
            networks = self._learn_alike(job, stack.only(sets))
            for place, at in enumerate(sets.tolist()):
                examples = stack.examples(at)
                lines[at] = ResultSlice.of(self.findings(networks.one(place, examples.schema), examples))
        return [lines[at] for at in range(len(stack))]

    def stack_learner(self) -> LearnStack:
        seed = self.options["SEED"]
        return lambda job, stack: InRuns(job, stack.shuffled(seed), *self._runs(job, stack), self._learn_alike)

    def findings(self, learnt: NeuralNetwork, examples: Examples) -> list[pa.Array]:
        classes = examples.schema.classes
        outputs = (
            [self.input.name]
            if classes is None
            else [f"{self.input.name}={value}" for (value,) in classes.tuples(for_display=True)]
        )
        hidden = [[f"h{at}.{unit + 1}" for unit in range(size)] for at, size in enumerate(self.options["LAYERS"], 1)]
        names, pieces = [learnt.inputs.names() or ["none"], *hidden, outputs], []
        for at, layer in enumerate(learnt.layers):
            unit, source = map(from_numpy, np.divmod(np.arange(layer.size), len(layer)))
            labels = from_texts([*names[at], "bias"]).take(source), from_texts(names[at + 1]).take(unit)
            pieces.append([from_numpy(np.full(layer.size, at + 1)), *labels, from_numpy(layer.T.ravel())])
        return [pa.concat_arrays(column) for column in zip(*pieces, strict=True)]

    def _runs(self, job: Job, stack: Stack) -> tuple[list[Array], int]:
        """Runs of sets that have as many rows and inputs, and the bytes of all their networks."""
        widths, later = input_counts(stack), [*self.options["LAYERS"], max(stack.class_count, 1)]
        weights = (widths + 1) * later[0] + sum((fan_in + 1) * units for fan_in, units in pairwise(later))
        buffers = 8 * (5 * weights + stack.sizes.clip(max=_BATCH) * (widths + sum(later)))
        kinds = stack.sizes * (widths.max() + 1) + widths
        return alike_runs(kinds, buffers, min(_CACHE_BYTES, thread_capacity(job))), 8 * int(weights.sum())

    def _learn_alike(self, job: Job, stack: Stack) -> _Networks:
        """Of sets that are shuffled, and have as many rows and inputs."""
        inputs, class_count = StackedInputs.of(stack), stack.class_count
        sizes = [int(inputs.widths[0].sum()), *self.options["LAYERS"], class_count]
        job.check_memory(64 * sum(fan_in * units for fan_in, units in pairwise(sizes)), "use smaller LAYERS")
        if np.abs(stack.targets).max() > _LARGEST_TARGET:
            message = f"{self.input.name} has a value beyond {_LARGEST_TARGET:g}, too large for a neural network"
            raise Error(message, "scale it down in PREDICTING", code="bad_value")
        targets = stack.targets.reshape(len(stack), -1, 1)
        if class_count:
            layers = self._trained(job, stack, inputs, targets)
            if class_count <= 2:  # One unit was trained, for the second class.
                layers[-1] = np.concatenate([0 * layers[-1], layers[-1]], axis=2)[:, :, :class_count]
        else:
            means, deviations = centres_and_spreads(stack.targets, stack.bounds)[:, :, None, None]
            layers = self._trained(job, stack, inputs, z_scores(targets, means, deviations))
            layers[-1] *= deviations
            layers[-1][:, -1:] += means
        return _Networks(inputs, layers, class_count)

    def _trained(self, job: Job, stack: Stack, inputs: StackedInputs, targets: Array) -> list[Array]:
        """The layers, for targets[set, row, 1]."""
        from mql.families.classifiers.perceptrons import Perceptrons

        (count, size, _), class_count, width = targets.shape, stack.class_count, int(inputs.widths[0].sum())
        batch, seed = min(_BATCH, size), self.options["SEED"]
        check_points(job, _BATCHES_AT_ONCE * batch * width)
        sizes = [max(width, 1), *self.options["LAYERS"], class_count if class_count > 2 else 1]
        decay = (_DECAY_FOR_CLASSES if class_count else _DECAY_FOR_VALUES) * batch / size
        networks = Perceptrons(count, sizes, batch, not class_count, decay, seed)

        def examples_at(rows: Array) -> tuple[Array, Array]:
            """Of each set: the inputs, and the outputs that are wanted."""
            values = stack.values.take((stack.bounds[:-1, None] + rows).ravel(), axis=1)
            points = inputs.points(job, values, np.arange(count + 1) * len(rows)).reshape(count, len(rows), -1)
            return points, targets[:, rows] == np.arange(class_count) if class_count > 2 else targets[:, rows]

        # A large table's inputs are made a few batches at a time, to save memory.
        whole = examples_at(np.arange(size)) if size <= _BATCHES_AT_ONCE * batch else None
        with one_blas_thread():
            for rows in _schedule(job, size, batch, seed):
                points, wanted = whole or examples_at(rows)
                for own in (rows if whole else np.arange(len(rows))).reshape(-1, batch):
                    if job.cancelled[0]:
                        raise CancelledError
                    networks.step(points.take(own, axis=1), wanted.take(own, axis=1))
        return networks.layers


def _schedule(job: Job, size: int, batch: int, seed: int) -> Iterator[Array]:
    """The rows to learn from, a few batches at a time. Each pass has an order of its own."""
    batches = max(np.clip(_PASSES * size // batch, _FEWEST_BATCHES, _MOST_BATCHES), 2 * size // batch)
    runs, wanted = -(-batches // _BATCHES_AT_ONCE), _BATCHES_AT_ONCE * batch
    random, waiting = np.random.default_rng(seed), np.empty(0, np.int64)
    for run in range(runs):
        if len(waiting) < wanted:
            waiting = np.concatenate([waiting, *(random.permutation(size) for _ in range(len(waiting), wanted, size))])
        yield waiting[:wanted]
        waiting, job.fraction = waiting[wanted:], run / runs
