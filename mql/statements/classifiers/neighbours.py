"""Nearest neighbours: the vote, or the mean, of the K nearest rows that the model has kept."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
from sklearn.neighbors import KDTree, NearestNeighbors
from threadpoolctl import ThreadpoolController

from mql.data.arrow import defined, from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import BIGINT, DOUBLE, VARCHAR, Column
from mql.kernels.job import Array, Job
from mql.plan.prediction.examples import Examples
from mql.plan.prediction.miner import PredictionMiner
from mql.plan.prediction.schema import Schema
from mql.statements.classifiers.inputs import Inputs
from mql.statements.classifiers.matrices import as_matrix, as_rows

# A task's work, in rows asked about times numbers kept. It bounds the wait for Ctrl-C.
_WORK_PER_TASK = 1 << 28
_MOST_INPUTS_FOR_A_TREE = 15
# A squared distance, as a share of a point's squared length.
_LEAST_TRUSTED = 1e-7


class _Index:
    """A tree is exact, but slow with many inputs. Products of matrices are quick, but lose small distances."""

    def __init__(self, points: Array, k: int) -> None:
        self.shape, self._k, self._tree = points.shape, k, KDTree(points, leaf_size=30)
        is_wide = points.shape[1] > _MOST_INPUTS_FOR_A_TREE
        self._products = NearestNeighbors(n_neighbors=k, algorithm="brute").fit(points) if is_wide else None

    def nearest(self, points: Array) -> Array:
        if self._products is None:
            return self._tree.query(points, self._k, return_distance=False)
        distances, nearest = self._products.kneighbors(points)
        if (is_doubtful := distances[:, -1] ** 2 < _LEAST_TRUSTED * np.square(points).sum(axis=1)).any():
            nearest[is_doubtful] = self._tree.query(points[is_doubtful], self._k, return_distance=False)
        return nearest


class Neighbours:
    def __init__(self, inputs: Inputs, k: int, values: Array, targets: Array) -> None:
        self.inputs, self.k, self._values, self._targets = inputs, k, values, targets
        self._index: _Index | None = None

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "Neighbours":
        *values, targets = as_matrix(part("examples")).T
        ((k,),) = part("k").tuples()
        return Neighbours(Inputs.restore(schema, part("scales")), k, np.array(values), targets)

    def parts(self) -> Mapping[str, Rows]:
        k = Rows.of([Column("k", BIGINT)], [from_numpy(np.array([self.k]))])
        return {
            "scales": self.inputs.as_rows(),
            "k": k,
            "examples": as_rows(np.vstack([self._values, self._targets]).T),
        }

    def predict(self, job: Job, values: Array) -> Array:
        if self._index is None:
            points = self.inputs.points(job, self._values)
            self._index = job.run("indexing rows", lambda: _Index(points, self.k))
        index, pools, class_count = self._index, ThreadpoolController(), self.inputs.schema.class_count
        step = int(np.clip(_WORK_PER_TASK // (index.shape[0] * max(index.shape[1], self.k)), 1, 1024))

        def answer(start: int) -> Array:
            # With threads of its own, scikit-learn would break ties by their number.
            with pools.limit(limits=1, user_api="openmp"):
                nearest = index.nearest(self.inputs.points(job, values[:, start : start + step]))
            if not class_count:
                room = 2.0 ** self.k.bit_length()  # For the sum. A power of two changes no digit.
                return (self._targets[nearest] / room).mean(axis=1) * room
            votes = np.zeros((len(nearest), class_count))
            np.add.at(votes, (np.arange(len(nearest))[:, None], self._targets[nearest].astype(np.int64)), 1)
            return votes / self.k

        with pools.limit(limits=1, user_api="blas"):
            return np.concatenate(job.map("finding neighbours", answer, range(0, values.shape[1], step)))


class MineNeighbours(PredictionMiner[Neighbours]):
    method = "nearest neighbors"

    def result_columns(self) -> list[Column]:
        return [
            Column("feature", VARCHAR),
            Column("mean", DOUBLE),
            Column("stddev", DOUBLE),
            Column("k", BIGINT),
            Column("count", BIGINT),
        ]

    def description(self) -> str:
        return f"the {self.options['K']} nearest neighbours, standardised"

    def learn(self, examples: Examples) -> Neighbours:
        if self.options["K"] > len(examples):
            self.context.note("K is more than the number of rows, so all are neighbours")
        examples = examples.shuffled(self.context.job, self.options["SEED"])
        return Neighbours(Inputs.of(examples), min(self.options["K"], len(examples)), examples.values, examples.targets)

    def findings(self, learnt: Neighbours, examples: Examples) -> list[pa.Array]:
        attributes = examples.schema.attributes
        scales = np.where([attribute.is_category for attribute in attributes], np.nan, learnt.inputs.scales.T[:2])
        constants = (from_numpy(np.full(len(attributes), number)) for number in (learnt.k, len(examples)))
        return [from_texts([attribute.name for attribute in attributes]), *map(defined, scales), *constants]
