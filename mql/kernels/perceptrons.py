"""The steps of a perceptron's training between its matrix products, each in one pass. They round as numpy would."""

import math

from mql.kernels.jit import kernel
from mql.kernels.job import Array

# How much of its running means of the gradient, and of its square, Adam keeps at each step.
BETA_1, BETA_2 = 0.9, 0.999
_EPSILON = 1e-8


@kernel
def rectify(signals: Array, layer: Array) -> None:
    """Add the layer's biases to signals[network, row, unit], and raise the negative sums to 0."""
    for network in range(len(signals)):
        biases = layer[network, -1]
        for row in range(signals.shape[1]):
            own = signals[network, row]
            for unit in range(len(own)):
                total = own[unit] + biases[unit]
                own[unit] = 0.0 if total <= 0 else total


@kernel
def pass_back(signals: Array, errors: Array, factors: Array, gradient: Array) -> None:
    """Put the errors of the active units in the place of their signals, and sum them for the gradient of the biases.

    They are errors[network, row, unit]; or, if there are factors[network, unit], those times the row's only error.
    """
    for network in range(len(signals)):
        weights, sums = factors[network], gradient[network, -1]
        for unit in range(len(sums)):
            sums[unit] = 0.0
        for row in range(signals.shape[1]):
            own, passed = signals[network, row], errors[network, row]
            first = passed[0]
            for unit in range(len(own)):
                own[unit] = error = (first * weights[unit] if len(weights) else passed[unit]) * (own[unit] > 0)
                sums[unit] += error


@kernel
def adam_step(
    weights: Array, gradient: Array, decays: Array, means: Array, squares: Array, batch: int, rate: float
) -> None:
    """From the gradient's sum over a batch."""
    for at in range(len(weights)):
        slope = (gradient[at] + decays[at] * weights[at]) / batch
        means[at] = mean = means[at] * BETA_1 + slope * (1 - BETA_1)
        squares[at] = square = squares[at] * BETA_2 + slope * slope * (1 - BETA_2)
        weights[at] -= mean * rate / (math.sqrt(square) + _EPSILON)
