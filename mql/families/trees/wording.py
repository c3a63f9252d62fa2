"""A tree for people to read: its conditions, its chart data, and the AVC sets of its root."""

from collections.abc import Iterable
from functools import cache, partial

import numpy as np

from mql.binder.operator import Step
from mql.families.trees.charts import TreeChartData, TreeNode
from mql.families.trees.predictor import TreePredictor
from mql.kernels.job import Array
from mql.kernels.trees.avc import STEPS
from mql.kernels.trees.model import Bins
from mql.mining.supervised.conditions import Among, Term, class_literals, conjunction_sql, value_literal
from mql.mining.supervised.schema import Attribute, Schema
from mql.wording import cell_text, listing, shortened

_LONG_LIST = 12
_VALUES_SHOWN = 8


def condition(schema: Schema, terms: Iterable[Term], has_missing: Array) -> str:
    """Silent on NULL where the column has none, unless that would trade a short NOT IN for a long IN."""

    def plain(term: Term) -> Term:
        known = len(schema.attributes[term.attribute].categories or ())
        is_long = isinstance(term, Among) and len(term.categories) > max(_LONG_LIST, known / 2)
        return term if has_missing[term.attribute] or is_long else term._replace(with_missing=False)

    return conjunction_sql(schema, map(plain, terms))


def tree_scene(learnt: TreePredictor, target: str, has_missing: Array) -> TreeChartData:
    schema = learnt.schema
    classes = cache(partial(class_literals, schema))

    def test(term: Term) -> str:
        text = condition(schema, [term], has_missing)
        return conjunction_sql(schema, [term]) if text in ("true", "false") else text

    def node(number: int) -> TreeNode:
        rows, means = int(learnt.sizes[number]), learnt.means[number]
        branches = [(child, test(term)) for child, term in learnt.branches(number)]
        if schema.class_count:
            return TreeNode(rows, classes()[means.argmax()], int(means.argmax()), float(means.max()), branches)
        return TreeNode(rows, cell_text(float(means[0]), rounded=True), float(means[0]), None, branches)

    return TreeChartData(target, (len(learnt.sizes) + 1) // 2, node)


def root_steps(schema: Schema, bins: Bins, group: Array, ends: Array) -> list[Step]:
    """`ends` are the least and the greatest target."""
    held = f"rows of {listing(class_literals(schema))}" if schema.class_count else "rows, mean"
    steps = [Step("avc group", f"of the root; for each value: [{held}]", int(group[: bins.starts[1], 0].sum()))]
    for attribute, start, stop in zip(schema.attributes, bins.starts, bins.starts[1:], strict=False):
        cells = group[start:stop]
        detail = _avc_set(attribute, bins.tops[start:stop], cells, None if schema.class_count else ends)
        steps.append(Step("avc set", detail, int(np.count_nonzero(cells[:, 0]))))
    return steps


def _avc_set(attribute: Attribute, tops: Array, cells: Array, ends: Array | None) -> str:
    """Each value with its count in each class, or if given the ends of a regression, with its count and mean."""

    def value(code: int) -> str:
        if not code:
            return "NULL"
        if attribute.categories is None:
            return value_literal(attribute.kind, tops[code])
        return shortened(attribute.categories[code - 1].as_py(), 30)

    def figures(cell: Array) -> str:
        if ends is None:
            return f"[{listing(cell[1:])}]"
        share = cell[1] / cell[0] * cells[:, 0].sum() / STEPS
        return f"[{cell[0]}, {ends[0] * (1 - share) + ends[1] * share:.6g}]"

    present = np.flatnonzero(cells[:, 0])
    shown = ", ".join(f"{value(code)} {figures(cells[code])}" for code in present[:_VALUES_SHOWN].tolist())
    return f"{attribute.name}: {shown}{', ...' * (len(present) > _VALUES_SHOWN)}"
