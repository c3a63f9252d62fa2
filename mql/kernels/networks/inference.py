"""Exact inference by variable elimination (Zhang and Poole, 1994), in the min-fill order.

It works in logarithms, so that the probability of unlikely evidence does not underflow to 0.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mql.kernels.job import Array
from mql.kernels.networks.model import Network, with_ancestors

_ALL = slice(None)


class Factor(NamedTuple):
    variables: Sequence[int]
    logs: Array


class Elimination:
    """A plan for one variable's distribution, whose size is known before any work is done."""

    def __init__(self, network: Network, target: int, given: Mapping[int, int], chosen: Mapping[int, int]) -> None:
        self._tables, self._target = network.tables, target
        self._sizes = [table.shape[-1] for table in network.tables]
        # A variable of one value is as good as observed, and then needs no axis.
        self._known = {v: 0 for v, size in enumerate(self._sizes) if size == 1} | {**given, **chosen}
        parents = [() if child in chosen else family for child, family in enumerate(network.parents)]
        # The tables of all but these ancestors would sum to one.
        relevant = with_ancestors(parents, [target, *sorted(given)])
        self._scopes = [(*parents[child], child) for child in relevant if child not in chosen]
        self._order, self.largest = self._plan()

    def distribution(self) -> Array | None:
        """None if the evidence is impossible."""
        with np.errstate(divide="ignore"):
            factors = [self._factor(scope) for scope in self._scopes]
        logs = self._eliminated(factors)
        if self._target in self._known:
            logs[np.arange(len(logs)) != self._known[self._target]] = -np.inf
        if logs.max() == -np.inf:
            return None
        weights = np.exp(logs - logs.max())
        return weights / weights.sum()

    def _eliminated(self, factors: list[Factor]) -> Array:
        for variable in self._order:
            product = self._product([factor for factor in factors if variable in factor.variables], variable)
            factors = [factor for factor in factors if variable not in factor.variables]
            factors.append(Factor(product.variables[1:], np.logaddexp.reduce(product.logs)))
        return self._product(factors, self._target).logs

    def _plan(self) -> tuple[list[int], int]:
        """Next is always the variable that links the fewest others anew. Gives the most cells in a product too."""
        near: dict[int, set[int]] = {}
        for scope in self._scopes:
            free = set(scope).difference(self._known)
            for variable in free:
                near.setdefault(variable, set()).update(free)

        def cost(variable: int) -> tuple[int, int, int]:
            own = near[variable]
            return sum([len(own - near[other]) for other in own]), self._cells(own), variable

        order, largest = [], self._sizes[self._target]
        costs = {variable: cost(variable) for variable in near.keys() - {self._target}}
        while costs:
            _, cells, variable = min(costs.values())
            del costs[variable]
            others = near.pop(variable) - {variable}
            for other in others:
                near[other] = (near[other] | others) - {variable}
            # Only a variable beside one of these can have gained a link among its neighbours.
            costs |= {changed: cost(changed) for changed in costs.keys() & set().union(*map(near.__getitem__, others))}
            order.append(variable)
            largest = max(largest, cells)
        return order, largest

    def _cells(self, variables: Collection[int]) -> int:
        return math.prod(map(self._sizes.__getitem__, variables))

    def _factor(self, scope: Sequence[int]) -> Factor:
        table = self._tables[scope[-1]][tuple(self._known.get(variable, _ALL) for variable in scope)]
        return Factor([variable for variable in scope if variable not in self._known], np.log(table))

    def _product(self, factors: Sequence[Factor], first: int) -> Factor:
        variables = [first, *sorted({variable for factor in factors for variable in factor.variables} - {first})]
        logs = np.zeros([self._sizes[variable] for variable in variables])
        for own, values in factors:
            axes = [own.index(variable) for variable in variables if variable in own]
            logs += values.transpose(axes)[tuple([_ALL if variable in own else None for variable in variables])]
        return Factor(variables, logs)
