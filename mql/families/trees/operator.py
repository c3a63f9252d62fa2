"""MINE TREE."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.arrow import from_numpy, from_texts
from mql.data.rows import Rows
from mql.data.types import Column
from mql.errors import Error
from mql.families.trees.charts import TreeChartData
from mql.families.trees.forest import learn_forest, learn_together
from mql.families.trees.learning import SMALL_NODE, LearntTree, TreeLearner
from mql.families.trees.model import tree_chart_data
from mql.families.trees.spec import FORMULA
from mql.families.trees.subtrees import BYTES_A_NODE, check_size
from mql.kernels.job import Array
from mql.kernels.trees.model import SplitRules
from mql.mining.supervised.miner import Findings, Learn, Predicting
from mql.mining.supervised.schema import Schema
from mql.mining.supervised.stacks import LearnStack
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
        learner = self._learner(self.context.analysed)
        partitions, schema, trees = self.input.each(learner.learn, self.step, check, partial(learn_together, learner))
        if trees:
            at = next(at for at, step in enumerate(self.context.steps) if step is self.step)
            self.context.steps[at:at] = trees[0].steps
        with self.step.timed():
            findings = [self._findings(trees)] if trees else []
        leaves = [(len(tree.predictor.sizes) + 1) // 2 for tree in trees]
        return Findings(partitions, findings, lambda: schema.parts() | trees[0].predictor.parts(), leaves)

    def fold_learner(self) -> Learn:
        return self._learner(False).predictor

    def stack_learner(self) -> LearnStack:
        return partial(learn_forest, self._learner(False))

    def _learner(self, explains: bool) -> TreeLearner:
        options = self.options
        depth = _NO_BOUND if options["DEPTH"] is None else options["DEPTH"]
        rules = SplitRules(0, options["CRITERION"] == "ENTROPY", depth, options["MINLEAF"] or 1)
        prunes, chooses_min_leaf = options["PRUNE"] == "AUTO", options["MINLEAF"] is None
        return TreeLearner(rules, self._is_linear, prunes, chooses_min_leaf, options["SEED"], explains, SMALL_NODE)

    def _findings(self, trees: Sequence[LearntTree]) -> list[pa.Array]:
        """The leaves of all the trees."""
        if not _NOT_DRAWN & self.command.clauses.keys():
            self.chart_data = tree_chart_data(trees[0].predictor, self.input.name, trees[0].has_missing)
        conditions, formulas, places, start = list[str](), list[str](), list[int](), 0
        learnt = [tree.predictor for tree in trees]
        for one, has_missing, _ in trees:
            own = one.conditions(has_missing)
            conditions += own.values()
            places += [start + leaf for leaf in own]
            start += len(one.sizes)
            if self._is_linear:
                formulas += [one.formula(one.schema, leaf, has_missing) for leaf in own]
        leaves, nodes = np.array(places), [len(one.sizes) for one in learnt]

        def of_leaves(of_nodes: list[Array]) -> Array:
            return np.concatenate(of_nodes)[leaves]

        sizes = of_leaves([one.sizes for one in learnt])
        totals = np.repeat([one.sizes[0] for one in learnt], nodes)[leaves]
        if self.input.is_regression:
            predictions = learnt[0].schema.predictions(of_leaves([one.means[:, 0] for one in learnt]))
            quality, counts = of_leaves([one.rmse for one in learnt]), sizes
        else:
            schema, firsts = _all_classes([one.schema for one in learnt])
            winners = of_leaves([one.means.argmax(axis=1) for one in learnt])
            predictions = schema.predictions(winners + np.repeat(firsts, nodes)[leaves])
            quality = of_leaves([one.means.max(axis=1) for one in learnt])
            counts = np.rint(quality * sizes).astype(np.int64)
        columns = [from_texts(conditions), predictions, *map(from_numpy, (counts, counts / totals, quality, sizes))]
        return [*columns, from_texts(formulas)] if self._is_linear else columns


def _all_classes(schemas: Sequence[Schema]) -> tuple[Schema, list[int]]:
    """A schema with the classes of all of these end to end, and where those of each begin."""
    distinct = {id(schema): schema.classes for schema in schemas if schema.classes is not None}
    classes = list(distinct.values())
    firsts = dict(zip(distinct, accumulate(map(len, classes), initial=0), strict=False))
    joined = Rows(classes[0].columns, pa.concat_tables(own.table for own in classes))
    return Schema([], joined), [firsts[id(schema)] for schema in schemas]


def _check_trees(memory_limit: float, trees: Iterable[LearntTree]) -> None:
    check_size(BYTES_A_NODE * sum(len(tree.predictor.sizes) for tree in trees), memory_limit)
