"""MINE TREE."""

import numpy as np
import pyarrow as pa

from mql.data.arrow import from_numpy, from_texts
from mql.data.types import VARCHAR, Column
from mql.errors import Error
from mql.kernels.job import Array
from mql.kernels.trees.model import Bins, Rules
from mql.plan.context import Context, Step
from mql.plan.options import Options
from mql.plan.prediction.conditions import class_literals
from mql.plan.prediction.examples import Examples
from mql.plan.prediction.miner import PredictionMiner
from mql.plan.scenes import TreeScene
from mql.statements.trees.learning import Learning
from mql.statements.trees.predictor import TreePredictor
from mql.statements.trees.wording import avc_set, condition, tree_scene
from mql.syntax.tree import Command
from mql.wording import listing

_NO_BOUND = 2**31
# With these, the result is not the leaves of one whole tree.
_NOT_DRAWN = {"partition_by", "having", "limit", "offset"}


class MineTree(PredictionMiner[TreePredictor]):
    method = "tree"

    def __init__(self, command: Command, options: Options, context: Context) -> None:
        if using := command.clauses.get("using"):
            raise Error("MINE TREE has one method", "leave USING out; options follow WITH", using.span)
        self._is_linear = options["LEAVES"] == "LINEAR"
        self._is_first_tree = True
        self.scene: TreeScene | None = None
        super().__init__(command, options, context)

    def result_columns(self) -> list[Column]:
        name, spans, is_regression = self.input.name, self.options.spans, self.input.is_regression
        if is_regression and "CRITERION" in spans:
            hint = "leave CRITERION out, or write PREDICTING CLASS"
            raise Error(f"{name} is regressed, which is always by squared error", hint, spans["CRITERION"])
        if self._is_linear and not is_regression:
            hint = "leave LEAVES out, or for a number write PREDICTING VALUE"
            raise Error(f"{name} is a class, which no formula gives", hint, spans["LEAVES"])
        return [*self.condition_columns(), *[Column("formula", VARCHAR)] * self._is_linear]

    def description(self) -> str:
        options = self.options
        words = [f"a tree from AVC groups, by {'squared error' if self.input.is_regression else options['CRITERION']}"]
        words += [f"{name} {options[name]}" for name in ("DEPTH", "MINLEAF", "LEAVES") if name in options.spans]
        return ", ".join([*words, "pruned by cost-complexity" if options["PRUNE"] == "AUTO" else "not pruned"])

    def learn(self, examples: Examples) -> TreePredictor:
        options = self.options
        depth = _NO_BOUND if options["DEPTH"] is None else options["DEPTH"]
        rules = Rules(examples.schema.class_count, options["CRITERION"] == "ENTROPY", depth, options["MINLEAF"])
        learning = Learning(self.context.job, examples, rules, self._is_linear)
        builder = learning.builder()
        steps = _root_steps(examples, learning.bins, builder.root_group()) if self._is_first_tree else []
        grown = builder.grow()
        tree = learning.prune(grown, options["SEED"]) if options["PRUNE"] == "AUTO" else grown
        if self._is_first_tree:
            self._is_first_tree = False
            steps.append(Step("grow", "leaves before pruning", (len(grown.nodes) + 1) // 2))
            at = next(at for at, step in enumerate(self.context.steps) if step is self.step)
            self.context.steps[at:at] = steps
        return learning.predictor(tree)

    def findings(self, learnt: TreePredictor, examples: Examples) -> list[pa.Array]:
        schema, has_missing = examples.schema, np.isnan(examples.values.min(axis=1))
        if not _NOT_DRAWN & self.command.clauses.keys():
            self.scene = tree_scene(learnt, self.input.name, has_missing)
        conditions = {leaf: condition(schema, terms, has_missing) for leaf, terms in learnt.leaves()}
        leaves = list(conditions)
        sizes, means = learnt.sizes[leaves], learnt.means[leaves]
        if schema.class_count:
            predicted, quality = means.argmax(axis=1), means.max(axis=1)
            counts = np.rint(quality * sizes).astype(np.int64)
        else:
            predicted, quality, counts = means[:, 0], learnt.rmse[leaves], sizes
        columns = [from_texts(list(conditions.values())), schema.predictions(predicted)]
        columns += map(from_numpy, (counts, counts / len(examples), quality, sizes))
        if self._is_linear:
            columns.append(from_texts([learnt.formula(schema, leaf, has_missing) for leaf in leaves]))
        return columns


def _root_steps(examples: Examples, bins: Bins, group: Array) -> list[Step]:
    schema = examples.schema
    held = f"rows of {listing(class_literals(schema))}" if schema.class_count else "rows, mean"
    steps = [Step("avc group", f"of the root; for each value: [{held}]", len(examples))]
    for attribute, start, stop in zip(schema.attributes, bins.starts, bins.starts[1:], strict=False):
        cells = group[start:stop]
        detail = avc_set(attribute, bins.tops[start:stop], cells, None if schema.class_count else examples.targets)
        steps.append(Step("avc set", detail, int(np.count_nonzero(cells[:, 0]))))
    return steps
