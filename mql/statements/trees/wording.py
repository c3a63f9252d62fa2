"""A tree for people to read: its conditions, its drawing, and the AVC sets of its root."""

from collections.abc import Iterable, Iterator

import numpy as np

from mql.kernels.job import Array
from mql.kernels.trees.avc import STEPS
from mql.plan.prediction.conditions import Among, Term, class_literals, conjunction_sql, value_literal
from mql.plan.prediction.schema import Attribute, Schema
from mql.statements.trees.predictor import TreePredictor
from mql.wording import cell_text, counted, listing, shortened

_LONG_LIST = 12
_VALUES_SHOWN = 8


def condition(schema: Schema, terms: Iterable[Term], has_missing: Array) -> str:
    """Silent on NULL where the column has none, unless that would trade a short NOT IN for a long IN."""

    def plain(term: Term) -> Term:
        known = len(schema.attributes[term.attribute].categories or ())
        is_long = isinstance(term, Among) and len(term.categories) > max(_LONG_LIST, known / 2)
        return term if has_missing[term.attribute] or is_long else term._replace(with_missing=False)

    return conjunction_sql(schema, map(plain, terms))


def drawing(learnt: TreePredictor, target: str, has_missing: Array, most_lines: int | None) -> Iterator[str]:
    """A line for each node, down to the last level that fits."""
    schema, lefts = learnt.schema, learnt.tree.nodes["left"]
    classes = class_literals(schema) if schema.class_count else []
    depth = _levels_that_fit(lefts, most_lines or len(lefts))

    def outcome(node: int) -> str:
        rows, means = counted(int(learnt.sizes[node]), "row"), learnt.means[node]
        if classes:
            return f"{shortened(classes[means.argmax()])} ({means.max():.0%} of {rows})"
        return f"{cell_text(float(means[0]), rounded=True)} ({rows})"

    waiting = [(0, 1, target, "")]
    while waiting:
        node, level, line, indent = waiting.pop()
        if not lefts[node]:
            yield f"{line}: {outcome(node)}"
        elif level == depth:
            yield f"{line}: {outcome(node)} ..."
        else:
            yield line
            for (child, term), fork, stem in zip(learnt.branches(node)[::-1], "`|", " |", strict=True):
                test = shortened(condition(schema, [term], has_missing))
                waiting.append((child, level + 1, f"{indent}{fork}-- {test}", f"{indent}{stem}   "))


def avc_set(attribute: Attribute, tops: Array, cells: Array, targets: Array | None) -> str:
    """Each value with its count in each class, or if given the targets of a regression, with its count and mean."""

    def value(code: int) -> str:
        if not code:
            return "NULL"
        if attribute.categories is None:
            return value_literal(attribute.kind, tops[code])
        return shortened(attribute.categories[code - 1].as_py(), 30)

    def figures(cell: Array) -> str:
        if targets is None:
            return f"[{listing(cell[1:])}]"
        share = cell[1] / cell[0] * len(targets) / STEPS
        return f"[{cell[0]}, {float(targets.min()) * (1 - share) + float(targets.max()) * share:.6g}]"

    present = np.flatnonzero(cells[:, 0])
    shown = ", ".join(f"{value(code)} {figures(cells[code])}" for code in present[:_VALUES_SHOWN].tolist())
    return f"{attribute.name}: {shown}{', ...' * (len(present) > _VALUES_SHOWN)}"


def _levels_that_fit(lefts: Array, lines: int) -> int:
    level, levels = np.zeros(1, np.int64), 0
    while 0 < len(level) <= lines:
        lines, levels, children = lines - len(level), levels + 1, lefts[level][lefts[level] > 0]
        level = np.concatenate([children, children + 1])
    return levels
