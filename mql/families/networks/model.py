"""A network as a model: the tables that the catalog keeps, and EVALUATE."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, from_texts, lists_of, to_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.errors import Error
from mql.families.networks.charts import NetworkChartData
from mql.families.networks.inputs import recall_input
from mql.families.networks.variables import Variable
from mql.inputs.baskets.input import BasketSettings
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.kernels.networks.model import Arc, Network, Structure, edges_of
from mql.mining.models import BoundModel
from mql.syntax.tree import Command

METHOD = "network"
# A probability, with the copies made in working it out and storing it.
BYTES_PER_CELL = 40

_EVALUATION = [Column("count", BIGINT), Column("log_likelihood", DOUBLE), Column("bic", DOUBLE)]
_VARIABLES = [
    Column("name", VARCHAR),
    Column("labels", VARCHAR.list_of()),
    Column("kind", VARCHAR),
    Column("numbers", DOUBLE.list_of()),
    Column("parents", BIGINT.list_of()),
    Column("unoriented", BIGINT.list_of()),
    Column("probabilities", DOUBLE.list_of()),
]


class StoredNetwork(NamedTuple):
    variables: Sequence[Variable]
    network: Network
    # The edges whose direction neither the data nor the user gave.
    undirected: Collection[Arc]
    settings: BasketSettings

    @property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @staticmethod
    def read(part: Callable[[str], Rows]) -> "StoredNetwork":
        rows = part("variables")
        variables = [Variable(*row) for row in rows.select(range(4)).tuples()]
        parents = [tuple(family) for family in rows.table["parents"].to_pylist()]
        undirected = {
            (parent, child) for child, own in enumerate(rows.table["unoriented"].to_pylist()) for parent in own
        }
        tables = [
            to_numpy(cells.values).reshape([len(variables[member].values) for member in (*parents[child], child)])
            for child, cells in enumerate(rows.table["probabilities"])
        ]
        return StoredNetwork(variables, Network(parents, tables), undirected, BasketSettings.read(part("settings")))

    def parts(self) -> dict[str, Rows]:
        variables, (parents, tables) = self.variables, self.network
        undirected = [[v for v in family if (v, child) in self.undirected] for child, family in enumerate(parents)]
        columns = [
            from_texts(self.names),
            lists_of([labels(variable) for variable in variables]),
            from_texts([variable.kind for variable in variables]),
            lists_of([from_numpy(np.array(variable.numbers, float)) for variable in variables]),
            lists_of([from_numpy(np.array(family, np.int64)) for family in parents]),
            lists_of([from_numpy(np.array(family, np.int64)) for family in undirected]),
            lists_of([from_numpy(table.ravel()) for table in tables]),
        ]
        return {"settings": self.settings.as_rows(), "variables": Rows.of(_VARIABLES, columns)}


def labels(variable: Variable) -> pa.Array:
    texts = [value for value in variable.values if value is not None]
    return pa.concat_arrays([from_texts(texts), pa.nulls(len(variable.values) - len(texts), pa.string())])


def network_chart_data(
    variables: Sequence[Variable], parents: Structure, undirected: Callable[[], Collection[Arc]]
) -> NetworkChartData:
    names = [variable.name for variable in variables]
    linked = {end for edge in edges_of(parents) for end in edge}
    unlinked = [name for at, name in enumerate(names) if at not in linked]
    return NetworkChartData(unlinked, lambda: {(names[parent], names[child]) for parent, child in undirected()})


def edge_ends(variables: Sequence[Variable], edges: Sequence[Arc]) -> list[pa.Array]:
    """The columns `parent` and `child`."""
    return [from_texts([variables[edge[end]].name for edge in edges]) for end in (0, 1)]


class NetworkModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self.stored = StoredNetwork.read(part)

    @property
    def chart_data(self) -> NetworkChartData:
        stored = self.stored
        return network_chart_data(stored.variables, stored.network.parents, lambda: stored.undirected)

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        raise Error("a network has no one column to predict", "ask it with INFER y GIVEN x = 'value' USING model")

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        stored, columns = self.stored, with_partition_keys(source, _EVALUATION)
        cases = recall_input(command, source, stored.settings, stored.names)

        def run() -> Rows:
            partitions, parts = cases.recognise(stored.variables)
            return partitions.gather(source, columns, [self._judge(codes) for codes in parts])

        return BoundModel(columns, run)

    def _judge(self, codes: Array) -> list[pa.Array]:
        network, count = self.stored.network, codes.shape[1]
        likelihood = network.log_likelihood(codes)
        bic = likelihood - math.log(max(count, 1)) / 2 * network.free_parameters
        scores = [from_numpy(np.array([score]), np.array([count > 0])) for score in (likelihood, bic)]
        return [from_numpy(np.array([count])), *scores]
