"""A multilayer perceptron of rectified linear units, trained by Adam (Kingma and Ba, 2015)."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.classifiers.inputs import Inputs, as_matrix, as_rows, centre_and_spread, z_scores
from mql.families.classifiers.spec import NETWORK_COLUMNS
from mql.kernels.job import Array, Job
from mql.mining.checking import require
from mql.mining.supervised.examples import Examples
from mql.mining.supervised.miner import PredictionMiner
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema

_BATCH = 200
# Beyond this, the last layer's weights and sums could overflow.
_LARGEST_TARGET = 1e280
_RATE = 0.003
# Training takes 100 passes over the rows, within these bounds on its batches, but never less than two passes.
_PASSES, _FEWEST_BATCHES, _MOST_BATCHES = 100, 1000, 10_000
_BATCHES_AT_ONCE = 25
# Weight decay over the whole table, so that it matters less as rows are added.
_DECAY_FOR_CLASSES, _DECAY_FOR_VALUES = 1.0, 0.1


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
        def forward(start: int) -> Array:
            signals = self.inputs.points(job, values[:, start : start + 1024])
            for layer in self.layers[:-1]:
                signals = np.maximum(signals @ layer[:-1] + layer[-1], 0)
            return signals @ self.layers[-1][:-1] + self.layers[-1][-1]

        outputs = np.concatenate(job.run("predicting", lambda: list(map(forward, range(0, values.shape[1], 1024)))))
        if not self.inputs.schema.class_count:
            return Predictions(outputs[:, 0])
        odds = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return Predictions(odds / odds.sum(axis=1, keepdims=True))


class MineNeuralNetwork(PredictionMiner[NeuralNetwork]):
    method = "neural network"

    def result_columns(self) -> list[Column]:
        return list(NETWORK_COLUMNS)

    def description(self) -> list[str]:
        return [f"a neural network with LAYERS {list(self.options['LAYERS'])}", "standardised"]

    def learn(self, examples: Examples) -> NeuralNetwork:
        job, class_count = self.context.job, examples.schema.class_count
        examples = examples.shuffled(job, self.options["SEED"])
        inputs = Inputs.of(examples)
        sizes = [len(inputs.names()), *self.options["LAYERS"], class_count]
        job.check_memory(64 * sum(fan_in * units for fan_in, units in pairwise(sizes)), "use smaller LAYERS")
        if np.abs(examples.targets).max() > _LARGEST_TARGET:
            message = f"{self.input.name} has a value beyond {_LARGEST_TARGET:g}, too large for a neural network"
            raise Error(message, "scale it down in PREDICTING", code="bad_value")
        mean, deviation = centre_and_spread(examples.targets)
        targets = examples.targets if class_count else z_scores(examples.targets, mean, deviation)
        with threadpool_limits(1):  # More threads would change the sums, and are slower on batches this small.
            model = job.run("training", lambda: self._train(inputs, examples.values, targets))

        layers = [np.vstack(pair) for pair in zip(model.coefs_, model.intercepts_, strict=True)]
        if not class_count:
            layers[-1] *= deviation
            layers[-1][-1] += mean
        elif class_count <= 2:  # scikit-learn has one unit here, for the second class.
            layers[-1] = np.hstack([0 * layers[-1], layers[-1]])[:, :class_count]
        return NeuralNetwork(inputs, layers)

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

    def _train(self, inputs: Inputs, values: Array, targets: Array) -> Any:
        """In short runs of batches, so that it can show progress and be stopped."""
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        job, size, class_count = self.context.job, len(targets), inputs.schema.class_count
        batch, random = min(_BATCH, size), np.random.default_rng(self.options["SEED"])
        model = (MLPClassifier if class_count else MLPRegressor)(
            hidden_layer_sizes=self.options["LAYERS"],
            alpha=(_DECAY_FOR_CLASSES if class_count else _DECAY_FOR_VALUES) * batch / size,
            batch_size=batch,
            learning_rate_init=_RATE,
            shuffle=False,
            random_state=self.options["SEED"],
        )
        batches = max(np.clip(_PASSES * size // batch, _FEWEST_BATCHES, _MOST_BATCHES), 2 * size // batch)
        runs, waiting, wanted = -(-batches // _BATCHES_AT_ONCE), np.empty(0, np.int64), _BATCHES_AT_ONCE * batch
        classes = {"classes": np.arange(max(class_count, 2))} if class_count else {}
        for run in range(runs):
            if job.cancelled[0]:
                break
            while len(waiting) < wanted:
                waiting = np.append(waiting, random.permutation(size))
            rows, waiting = waiting[:wanted], waiting[wanted:]
            model.partial_fit(inputs.points(job, values[:, rows]), targets[rows], **classes)
            job.fraction = run / runs
        return model
