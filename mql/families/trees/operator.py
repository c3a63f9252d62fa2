"""MINE TREE."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, from_texts
from mql.data.types import Column
from mql.errors import Error
from mql.families.trees.charts import TreeChartData
from mql.families.trees.learning import SMALL_NODE, LearntTree, TreeLearner
from mql.families.trees.model import tree_chart_data
from mql.families.trees.spec import FORMULA
from mql.families.trees.subtrees import BYTES_A_NODE, check_size
from mql.inputs.partitions import Partitions
from mql.kernels.trees.model import SplitRules
from mql.mining.supervised.miner import Findings, Predicting, cross_validated
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.scores import ScoreSums
from mql.syntax.tree import Command

_NO_BOUND = 2**31
# With these, the result is not the leaves of one whole tree.
_NOT_DRAWN = {"partition_by", "having", "limit", "offset"}


class MineTree(Predicting):
    method = "tree"

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        self._is_linear = options["LEAVES"] == "LINEAR"
        self.chart_data: TreeChartData | None = None
        super().__init__(command, options, context)

    def result_columns(self) -> list[Column]:
        name, spans, is_regression = self.input.name, self.options.spans, self.input.is_regression
        if is_regression and "CRITERION" in spans:
            hint = "leave CRITERION out, or write PREDICTING CLASS"
            raise Error(f"{name} is regressed, which is always by squared error", hint, spans["CRITERION"])
        if self._is_linear and not is_regression:
            hint = "leave LEAVES out, or for a number write PREDICTING VALUE"
            raise Error(f"{name} is a class, which no formula gives", hint, spans["LEAVES"])
        return [*self.condition_columns(), FORMULA] if self._is_linear else self.condition_columns()

    def description(self) -> list[str]:
        options = self.options
        words = [
            "a tree from AVC groups",
            f"by {'squared error' if self.input.is_regression else options['CRITERION']}",
        ]
        words += [f"{name} {options[name]}" for name in ("DEPTH", "MINLEAF", "LEAVES") if name in options.spans]
        return [*words, "pruned by cost-complexity" if options["PRUNE"] == "AUTO" else "not pruned"]

    def found(self) -> Findings:
        check = partial(_check_trees, self.context.job.memory_limit)
        partitions, schema, trees = self.input.each(self._learner(self.context.analysed).learn, self.step, check)
        if trees:
            at = next(at for at, step in enumerate(self.context.steps) if step is self.step)
            self.context.steps[at:at] = trees[0].steps
        with self.step.timed():
            findings = list(map(self._findings, trees))
        return Findings(partitions, findings, lambda: schema.parts() | trees[0].predictor.parts())

    def held_out(self, folds: int, seed: int) -> tuple[Partitions, Schema, list[ScoreSums]]:
        score = partial(cross_validated, self._learner(False).predictor, folds, seed)
        return self.input.each(score, self.step)

    def _learner(self, explains: bool) -> TreeLearner:
        options = self.options
        depth = _NO_BOUND if options["DEPTH"] is None else options["DEPTH"]
        rules = SplitRules(0, options["CRITERION"] == "ENTROPY", depth, options["MINLEAF"])
        return TreeLearner(rules, self._is_linear, options["PRUNE"] == "AUTO", options["SEED"], explains, SMALL_NODE)

    def _findings(self, tree: LearntTree) -> list[pa.Array]:
        learnt, has_missing, schema = tree.predictor, tree.has_missing, tree.predictor.schema
        if not _NOT_DRAWN & self.command.clauses.keys():
            self.chart_data = tree_chart_data(learnt, self.input.name, has_missing)
        conditions = learnt.conditions(has_missing)
        leaves = list(conditions)
        sizes, means = learnt.sizes[leaves], learnt.means[leaves]
        if schema.class_count:
            predicted, quality = means.argmax(axis=1), means.max(axis=1)
            counts = np.rint(quality * sizes).astype(np.int64)
        else:
            predicted, quality, counts = means[:, 0], learnt.rmse[leaves], sizes
        columns = [from_texts(list(conditions.values())), schema.predictions(predicted)]
        columns += map(from_numpy, (counts, counts / learnt.sizes[0], quality, sizes))
        if self._is_linear:
            columns.append(from_texts([learnt.formula(schema, leaf, has_missing) for leaf in leaves]))
        return columns


def _check_trees(memory_limit: float, trees: Iterable[LearntTree]) -> None:
    check_size(BYTES_A_NODE * sum(len(tree.predictor.sizes) for tree in trees), memory_limit)
