"""MINE TREE."""

from collections.abc import Iterable
from functools import partial

from mql.binder.context import Context
from mql.binder.options import Options
from mql.data.types import Column
from mql.errors import Error
from mql.families.trees.charts import TreeChartData
from mql.families.trees.forest import learn_forest, learn_together
from mql.families.trees.learning import SMALL_NODE, LearntTree, TreeLearner
from mql.families.trees.leaves import leaves_of_tree
from mql.families.trees.model import tree_chart_data
from mql.families.trees.spec import FORMULA
from mql.families.trees.subtrees import BYTES_A_NODE, check_size
from mql.kernels.trees.model import SplitRules
from mql.mining.supervised.miner import Findings, Learn, Predicting
from mql.mining.supervised.reading import PartitionTask
from mql.mining.supervised.stacks import LearnStack, ResultSlice
from mql.syntax.tree import Command

_NO_BOUND = 2**31
# With these, the result is not the leaves of one whole tree.
_NOT_DRAWN = {"partition_by", "having", "limit", "offset"}
# A tree that has grown in a forest comes as its leaves.
_Learnt = LearntTree | ResultSlice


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
        task: PartitionTask[_Learnt] = learner.learn
        partitions, schema, learnt = self.input.each(task, self.step, check, partial(learn_together, learner))
        trees = [one for one in learnt if isinstance(one, LearntTree)]
        if trees:
            at = next(at for at, step in enumerate(self.context.steps) if step is self.step)
            self.context.steps[at:at] = trees[0].steps
        with self.step.timed():
            if not _NOT_DRAWN & self.command.clauses.keys():
                self.chart_data = tree_chart_data(trees[0].predictor, self.input.name, trees[0].has_missing)
            listed = iter(self.context.job.map("listing leaves", leaves_of_tree, trees))
            lines = [one if isinstance(one, ResultSlice) else next(listed) for one in learnt]
        return Findings.of(partitions, lines, lambda: schema.parts() | trees[0].predictor.parts())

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


def _check_trees(memory_limit: float, learnt: Iterable[_Learnt]) -> None:
    nodes = (
        2 * (one.stop - one.start) - 1 if isinstance(one, ResultSlice) else len(one.predictor.sizes) for one in learnt
    )
    check_size(BYTES_A_NODE * sum(nodes), memory_limit)
