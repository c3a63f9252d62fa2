"""A stored network, and EVALUATE."""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, Column
from mql.errors import Error
from mql.families.networks.charts import NetworkChartData
from mql.families.networks.inputs import recall_input
from mql.families.networks.stored import Stored, network_scene
from mql.inputs.partitions import with_partition_keys
from mql.inputs.source import Source
from mql.kernels.job import Array
from mql.mining.models import BoundModel
from mql.syntax.tree import Command

_EVALUATION = [Column("count", BIGINT), Column("log_likelihood", DOUBLE), Column("bic", DOUBLE)]


class NetworkModel:
    def __init__(self, method: str, part: Callable[[str], Rows], context: Context) -> None:
        self.stored = Stored.read(part)

    @property
    def chart_data(self) -> NetworkChartData:
        stored = self.stored
        return network_scene(stored.variables, stored.network.parents, lambda: stored.loose)

    def predict(self, source: Source, command: Command, options: Options) -> BoundModel:
        raise Error("a network has no one column to predict", "ask it with INFER y GIVEN x = 'value' USING model")

    def evaluate(self, source: Source, command: Command) -> BoundModel:
        stored, columns = self.stored, with_partition_keys(source, _EVALUATION)
        cases = recall_input(command, source, stored.recipe, stored.names)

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
