"""A learnt tree: what it predicts, its SQL, and its stored form."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from mql.data.arrow import from_numpy, list_array, rows_as_lists, to_numpy, whole
from mql.data.rows import Rows
from mql.data.types import BIGINT, BOOLEAN, DOUBLE, VARCHAR, Column
from mql.families.trees.charts import TreeChartData, TreeNode
from mql.families.trees.linear import Slopes, double_literal
from mql.kernels.job import Array, Job
from mql.kernels.trees.model import DecisionTree
from mql.mining.checking import are_places, are_shares, require
from mql.mining.supervised.conditions import (
    Among,
    Range,
    Term,
    class_literals,
    conjunction_sql,
    merged,
    term_sql,
)
from mql.mining.supervised.model import PredictiveModel
from mql.mining.supervised.predictor import Predictions
from mql.mining.supervised.schema import Schema
from mql.wording import cell_text

# SQL engines bound how deep an expression may nest, so below this depth the leaves are listed side by side.
_NESTED_CASES = 10
_LONG_LIST = 12
_NODES = [
    Column("node", BIGINT),
    Column("left_child", BIGINT),
    Column("attribute", BIGINT),
    Column("threshold", DOUBLE),
    Column("missing_left", BOOLEAN),
    Column("categories", BIGINT.list_of()),
    Column("count", BIGINT),
    Column("rmse", DOUBLE),
    *(Column(name, DOUBLE.list_of()) for name in ("means", "slopes", "centres")),
]


@dataclass(frozen=True)
class TreePredictor:
    schema: Schema
    tree: DecisionTree
    # For each node: its rows, the share of each class among them or their mean, and its error on them.
    sizes: Array
    means: Array
    rmse: Array
    slopes: Slopes | None

    def predict(self, job: Job, values: Array, roots: Array | int = 0) -> Predictions:
        """If the nodes are those of a forest, each row starts from its own root."""
        from mql.kernels.trees.routing import leaves_of

        leaves = leaves_of(job, self.tree, values, roots)
        if self.schema.class_count:
            return Predictions(self.means, self._winners, leaves)
        means = self.means[leaves, 0]
        return Predictions(self.slopes.added_to(means, leaves, values) if self.slopes else means)

    @cached_property
    def _winners(self) -> Array:
        return self.means.argmax(axis=1).astype(np.int32)

    def branches(self, node: int) -> list[tuple[int, Term]]:
        """The node's children, each with the condition that leads to it."""
        threshold, left, attribute, first, last, missing_left = self.tree.nodes[node].item()
        if not left:
            return []
        if (categories := self.schema.attributes[attribute].categories) is None:
            return list(enumerate(Range(attribute, None, np.inf, True).split(threshold, missing_left), left))
        listed = frozenset(self.tree.listed[first:last].tolist())
        others = frozenset(range(len(categories))) - listed
        return [(left, Among(attribute, listed, False)), (left + 1, Among(attribute, others, True))]

    def leaves(self, under: int = 0) -> Iterator[tuple[int, Sequence[Term]]]:
        """From left to right, each with the conditions on the way to it."""
        waiting: list[tuple[int, list[Term]]] = [(under, [])]
        while waiting:
            node, terms = waiting.pop()
            if branches := self.branches(node):
                waiting += [(child, merged([*terms, term])) for child, term in reversed(branches)]
            else:
                yield node, terms

    def formula(self, schema: Schema, node: int, may_be_missing: Array) -> str:
        terms = self.slopes.terms_sql(schema, node, may_be_missing) if self.slopes else []
        return " ".join([double_literal(self.means[node, 0]), *terms])

    def contributions(self, job: Job, values: Array, classes: Array, roots: Array | int = 0) -> Array:
        """Saabas's method: each step of a row's path gives the attribute that it tests the change in the mean."""
        from mql.kernels.trees.routing import leaves_of

        nodes, rows = leaves_of(job, self.tree, values, roots), np.arange(len(classes))
        found = np.zeros((len(rows), len(values) + 1))
        found[:, -1] = self.means[roots, classes]
        with np.errstate(all="ignore"):
            if self.slopes:
                slopes, offsets = self.slopes.slopes[nodes], values.T - self.slopes.centres[nodes]
                found[:, :-1] = np.where(np.isnan(offsets) | (slopes == 0), 0, slopes * offsets)
            while len(rows := rows[goes_on := self.parents[nodes] >= 0]):
                nodes, own = nodes[goes_on], classes[rows]
                parents = self.parents[nodes]
                found[rows, self.tree.nodes["attribute"][parents]] += self.means[nodes, own] - self.means[parents, own]
                nodes = parents
        return found

    @cached_property
    def parents(self) -> Array:
        """-1 for a root."""
        lefts = self.tree.nodes["left"]
        splits, parents = np.flatnonzero(lefts), np.full(len(lefts), -1)
        parents[lefts[splits]] = parents[lefts[splits] + 1] = splits
        return parents

    def sql(self, schema: Schema) -> str:
        if not schema.class_count:
            return self._cases(schema, partial(self.formula, schema, may_be_missing=np.ones(len(schema.attributes))))
        classes = class_literals(schema)
        return self._cases(schema, lambda leaf: classes[self._winners[leaf]])

    def probability_sql(self, schema: Schema, of_class: int) -> str:
        return self._cases(schema, lambda leaf: double_literal(self.means[leaf, of_class]))

    def _cases(self, schema: Schema, of_leaf: Callable[[int], str]) -> str:
        def expression(node: int, depth: int) -> str:
            if not (branches := self.branches(node)):
                return of_leaf(node)
            if depth < _NESTED_CASES:
                # Missing values fail a plain test, so the branch that takes them needs none.
                branches.sort(key=lambda branch: branch[1].with_missing)
                cases = [(term_sql(schema, term), child) for child, term in branches]
            else:
                cases = [(conjunction_sql(schema, terms), leaf) for leaf, terms in self.leaves(node)]
            whens = " ".join(f"WHEN {test} THEN {expression(child, depth + 1)}" for test, child in cases[:-1])
            return f"CASE {whens} ELSE {expression(cases[-1][1], depth + 1)} END"

        return expression(0, 0)

    def check(self, schema: Schema) -> None:
        attributes, class_count = schema.attributes, schema.class_count
        nodes, listed = self.tree
        splits = np.flatnonzero(nodes["left"])
        lefts = nodes["left"][splits].astype(np.int64)
        # Each node but the root has one parent, which comes before it.
        require(np.array_equal(np.sort(np.append(lefts, lefts + 1)), np.arange(1, len(nodes))), "the children")
        require(len(nodes) and (lefts > splits).all(), "the children")
        require(are_places(nodes["attribute"][splits], len(attributes)), "the splits")
        counts = np.array([len(one.categories or ()) for one in attributes])
        lengths, used = nodes["last"] - nodes["first"], nodes["attribute"][splits]
        is_category = np.array([one.is_category for one in attributes])[used]
        require(is_category | ~np.isnan(nodes["threshold"][splits]), "the splits")
        known = np.full(len(nodes), np.iinfo(np.int32).max)
        known[splits] = counts[used]
        require(are_places(listed, known.repeat(lengths)), "the splits")
        require(self.means.shape[1] == max(class_count, 1) and (self.sizes >= 0).all(), "the leaves")
        require(not class_count or (are_shares(self.means) and not self.slopes), "the leaves")
        require([matrix.shape == (len(nodes), len(attributes)) for matrix in self.slopes or ()], "the slopes")

    def parts(self) -> dict[str, Rows]:
        nodes = self.tree.nodes
        listed = [self.tree.listed[first:last] for first, last in nodes[["first", "last"]].tolist()]
        arrays = [
            from_numpy(np.arange(len(nodes))),
            *(from_numpy(nodes[field].astype(np.int64)) for field in ("left", "attribute")),
            *(from_numpy(nodes[field].copy()) for field in ("threshold", "missing_left")),
            list_array(np.cumsum([0, *map(len, listed)]), np.concatenate(listed, dtype=np.int64)),
            from_numpy(self.sizes),
            from_numpy(self.rmse),
            *map(rows_as_lists, [self.means, *(self.slopes or [np.empty((len(nodes), 0))] * 2)]),
        ]
        return {"nodes": Rows.of(_NODES, arrays)}

    @staticmethod
    def restore(schema: Schema, part: Callable[[str], Rows]) -> "TreePredictor":
        table = part("nodes").table.sort_by("node")
        listed, lengths = whole(table["categories"]).flatten(), to_numpy(pc.list_value_length(table["categories"]))
        tree = DecisionTree(DecisionTree.blank(len(table)).nodes, to_numpy(listed).astype(np.int32))
        tree.nodes["left"] = to_numpy(table["left_child"])
        for field in ("attribute", "threshold", "missing_left"):
            tree.nodes[field] = to_numpy(table[field])
        tree.nodes["last"] = np.cumsum(lengths)
        tree.nodes["first"] = tree.nodes["last"] - lengths
        means, slopes, centres = (
            to_numpy(whole(table[name]).flatten()).reshape(len(table), -1) for name in ("means", "slopes", "centres")
        )
        linear = Slopes(slopes, centres) if slopes.size else None
        return TreePredictor(schema, tree, to_numpy(table["count"]), means, to_numpy(table["rmse"]), linear)


class ForestPredictor(NamedTuple):
    """A tree for each set of a stack. Its categories and classes have the codes of that set."""

    trees: TreePredictor
    roots: Array

    def predict(self, job: Job, values: Array, bounds: Array) -> Predictions:
        return self.trees.predict(job, np.ascontiguousarray(values), self.roots.repeat(np.diff(bounds)))

    def contributions(self, job: Job, values: Array, bounds: Array, classes: Array) -> Array:
        return self.trees.contributions(job, np.ascontiguousarray(values), classes, self.roots.repeat(np.diff(bounds)))


def is_long_list(listed: Array | int, known: Array | int) -> Array:
    return listed > np.maximum(_LONG_LIST, known / 2)


def _plain(schema: Schema, term: Term, has_missing: Array) -> Term:
    """NULL is not mentioned for a column that has none, unless a short NOT IN would become a long IN."""
    if has_missing[term.attribute] or not term.with_missing:
        return term
    known = len(schema.attributes[term.attribute].categories or ())
    is_long = isinstance(term, Among) and is_long_list(len(term.categories), known)
    return term if is_long else term._replace(with_missing=False)


@dataclass(frozen=True)
class _DrawnNodes:
    """Not a closure, since a result must pickle."""

    learnt: TreePredictor
    has_missing: Array

    @cached_property
    def _classes(self) -> Sequence[str]:
        return class_literals(self.learnt.schema)

    def _test(self, term: Term) -> str:
        schema = self.learnt.schema
        text = term_sql(schema, _plain(schema, term, self.has_missing))
        return conjunction_sql(schema, [term]) if text in ("true", "false") else text

    def __call__(self, number: int) -> TreeNode:
        rows, means = int(self.learnt.sizes[number]), self.learnt.means[number]
        branches = [(child, self._test(term)) for child, term in self.learnt.branches(number)]
        if self.learnt.schema.class_count:
            return TreeNode(rows, self._classes[means.argmax()], int(means.argmax()), float(means.max()), branches)
        return TreeNode(rows, cell_text(float(means[0]), rounded=True), float(means[0]), None, branches)


def tree_chart_data(learnt: TreePredictor, target: str, has_missing: Array) -> TreeChartData:
    return TreeChartData(target, (len(learnt.sizes) + 1) // 2, _DrawnNodes(learnt, has_missing))


class TreeModel(PredictiveModel):
    def restore(self, method: str, schema: Schema, part: Callable[[str], Rows]) -> TreePredictor:
        return TreePredictor.restore(schema, part)

    def check(self) -> None:
        super().check()
        require(self._part("rows").columns[0] == Column("condition", VARCHAR), "the rows")

    @cached_property
    def chart_data(self) -> TreeChartData:
        # Which columns had NULLs is not stored, but the leaves' conditions speak of just those.
        conditions = self._part("rows").table["condition"]
        tests = (f"{attribute.sql} IS NULL" for attribute in self._schema.attributes)
        has_missing = np.array([bool(pc.any(pc.match_substring(conditions, test)).as_py()) for test in tests])
        assert isinstance(self._predictor, TreePredictor)
        return tree_chart_data(self._predictor, self.target_name, has_missing)
