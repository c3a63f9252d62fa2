"""Multilayer perceptrons of one shape, side by side. The first axis of every array is the network.

They learn by back-propagation and Adam (Kingma and Ba, 2015), from the initial weights of Glorot and Bengio (2010).
Each sum is taken in the order in which scikit-learn's MLP takes it, so the tests can compare the two exactly.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from mql.families.classifiers.stacked import softmax
from mql.kernels.job import Array
from mql.kernels.perceptrons import BETA_1, BETA_2, adam_step, pass_back, rectify

RATE = 0.003


class Perceptrons:
    """Networks in training. They all start from the same weights, and every step uses the same buffers."""

    def __init__(self, count: int, sizes: Sequence[int], batch: int, is_regression: bool, decay: float, seed: int):
        """`sizes` has the numbers of inputs, of each hidden layer's units, and of outputs."""
        self._batch, self._is_regression, self._steps = batch, is_regression, 0
        shapes = [(count, fan_in + 1, units) for fan_in, units in pairwise(sizes)]
        ends = list(accumulate((count * rows * units for _, rows, units in shapes), initial=0))

        def by_layer(flat: Array) -> list[Array]:
            return [
                flat[start:stop].reshape(shape) for (start, stop), shape in zip(pairwise(ends), shapes, strict=True)
            ]

        # All the layers are views of one array, so that Adam takes them together.
        self._weights = np.empty(ends[-1])
        self._gradient, self._decays, self._means, self._squares = np.zeros((4, ends[-1]))
        # [network, input and then the bias, unit]
        self.layers, self._gradients = by_layer(self._weights), by_layer(self._gradient)
        random = np.random.RandomState(seed)
        for layer, decays, (fan_in, units) in zip(self.layers, by_layer(self._decays), pairwise(sizes), strict=True):
            bound = np.sqrt(6.0 / (fan_in + units))
            layer[:], decays[:, :-1] = random.uniform(-bound, bound, layer.shape[1:]), decay
        self._signals = [np.empty((count, batch, units)) for units in sizes[1:]]
        self._errors = [np.empty(signals.shape) for signals in self._signals[:-1]]

    def step(self, points: Array, wanted: Array) -> None:
        """Learn from one batch: points[network, row, input] and wanted[network, row, output]."""
        outputs = points
        for layer, signals in zip(self.layers, self._signals, strict=True):
            outputs = np.matmul(outputs, layer[:, :-1], out=signals)
            if layer is not self.layers[-1]:
                rectify(outputs, layer)
        outputs += self.layers[-1][:, -1:]
        if outputs.shape[2] > 1:
            softmax(outputs)
        elif not self._is_regression:
            from scipy.special import expit

            expit(outputs, out=outputs)
        outputs -= wanted
        self._propagate(points, outputs)
        self._descend()

    def _propagate(self, points: Array, errors: Array) -> None:
        """Sum the gradient over the rows. A layer's errors take the place of its signals, once those are used."""
        for at in reversed(range(len(self.layers))):
            signals, gradient = self._signals[at - 1] if at else points, self._gradients[at]
            np.matmul(signals.mT, errors, out=gradient[:, :-1])
            # `pass_back` has summed those of a hidden layer, but numpy takes a single column in another order.
            if at == len(self.layers) - 1 or errors.shape[2] == 1:
                np.add.reduce(errors, axis=1, out=gradient[:, -1])
            if at:
                factors = self.layers[at].reshape(len(errors), -1)
                if errors.shape[2] > 1:  # With one unit there is nothing to sum, and matmul would be slow.
                    errors = np.matmul(errors, self.layers[at][:, :-1].mT, out=self._errors[at - 1])
                    factors = np.empty((len(errors), 0))
                pass_back(signals, errors, factors, self._gradients[at - 1])
                errors = signals

    def _descend(self) -> None:
        self._steps += 1
        rate = RATE * np.sqrt(1 - BETA_2**self._steps) / (1 - BETA_1**self._steps)
        adam_step(self._weights, self._gradient, self._decays, self._means, self._squares, self._batch, rate)
