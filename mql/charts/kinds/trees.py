"""Trees, and lists of leaves or prediction rules."""

import heapq
import re
from collections.abc import Iterable
from functools import partial

import numpy as np

from mql.charts.figures.bars import Bar, Bars
from mql.charts.figures.diagram import Arrow, Box, Diagram
from mql.charts.figures.layers import Layout
from mql.charts.figures.style import BLUE, GREY, Colour, Screen, colour_of, tip
from mql.charts.figures.text import cut, number, percent, wrapped
from mql.charts.kinds.ranking import MOST_BARS, up_to
from mql.charts.outline import outcome
from mql.charts.table import Chart, Table, highest, part_of
from mql.plan.scenes import TreeNode, TreeScene
from mql.wording import counted, width

_MOST_ENDS, _DEEPEST = 16, 5
_GAP = 8
_OR_NULL = re.compile(r"^\(((.+?) .*) OR \2 IS NULL\)$")


class _Top:
    """The part of a tree that is drawn: the splits that part the most rows, as far as there is room."""

    def __init__(self, scene: TreeScene) -> None:
        self.scene, self.nodes = scene, {0: scene.node(0)}
        self.opened: set[int] = set()
        waiting = [(0, 0, 0)]
        while waiting and len(self.opened) < _MOST_ENDS - 1:
            _, number, depth = heapq.heappop(waiting)
            for child, _ in self.nodes[number].branches if depth < _DEEPEST else ():
                self.opened.add(number)
                self.nodes[child] = scene.node(child)
                heapq.heappush(waiting, (-self.nodes[child].rows, child, depth + 1))

    def walk(
        self, at: int = 0, test: str = "", path: tuple[bool, ...] = ()
    ) -> Iterable[tuple[int, str, tuple[bool, ...]]]:
        """Each node with its test, and for each step to it whether that took the last branch."""
        yield at, test, path
        for side, (child, test) in enumerate(self.nodes[at].branches if at in self.opened else ()):
            yield from self.walk(child, _OR_NULL.sub(r"\1 or NULL", test), (*path, bool(side)))

    def verdict(self, at: int) -> str:
        node = self.nodes[at]
        return number(node.value) if node.share is None else node.prediction

    def basis(self, at: int) -> str:
        return outcome(self.nodes[at]) + " …" * bool(self.nodes[at].branches and at not in self.opened)


def tree(table: Table) -> Chart:
    assert isinstance(table.scene, TreeScene)
    top = _Top(table.scene)
    values = [node.value for node in top.nodes.values()]
    low, high = min(values) / 2, max(values) / 2  # The whole range might overflow.
    order = list(top.walk())
    places = {at: place for place, (at, _, _) in enumerate(order)}
    boxes, arrows, middles, bottom = [], [], [0.0] * len(order), 0.0
    for at, test, _ in order:
        node, tests = top.nodes[at], wrapped(test, 32, 2) if at else []
        told = tip([("test", test or "none"), ("prediction", node.prediction), ("basis", outcome(node))])
        if at in top.opened:
            boxes.append(Box([], [*tests, counted(node.rows, "row")], told))
            arrows += [
                Arrow(places[at], places[child], top.nodes[child].rows / top.nodes[0].rows, {})
                for child, _ in node.branches
            ]
            continue
        depth = 0.25 if node.share else 0.06 + 0.44 * (node.value / 2 - low) / (high - low or 1)
        boxes.append(
            Box(
                [f"→ {cut(top.verdict(at), 26)}"],
                [top.basis(at)],
                told,
                _colour(node).tint(depth),
                _colour(node).rgb,
                tests,
            )
        )
        middles[places[at]], bottom = bottom + boxes[-1].height / 2, bottom + boxes[-1].height + _GAP
    for at, _, _ in reversed(order):
        if at in top.opened:
            middles[places[at]] = sum(middles[places[child]] for child, _ in top.nodes[at].branches) / 2
    layout = Layout([len(path) for *_, path in order], middles, [(arrow.start, arrow.end) for arrow in arrows])
    leaves = f"{table.scene.leaves:,} {'leaf' if table.scene.leaves == 1 else 'leaves'}"
    if len(top.opened) + 1 < table.scene.leaves:
        leaves = f"The top of a tree of {leaves}; … marks a branch that goes on"
    remarks = [leaves, *["Each shows the mean of its rows"] * (top.nodes[0].share is None)]
    return Chart(
        f"Tree for {table.scene.target}", remarks, Diagram(boxes, arrows, partial(_lines, top), layout, gap=34)
    )


def _colour(node: TreeNode) -> Colour:
    return BLUE if node.share is None else colour_of(int(node.value))


def _lines(top: _Top, screen: Screen) -> Iterable[str]:
    for at, test, path in top.walk():
        stems = "".join("   " if is_last else "│  " for is_last in path[:-1]) + "".join(
            "└─ " if is_last else "├─ " for is_last in path[-1:]
        )
        room = screen.width - len(stems)
        start, test = screen.paint(stems, GREY), test or top.scene.target
        if at in top.opened:
            yield start + cut(test, room)
            continue
        verdict, basis = cut(top.verdict(at), room // 3), f"  {top.basis(at)}"
        if room - width(verdict) - len(basis) - 3 < min(width(test), 40):
            basis = ""
        test = cut(test, room - width(verdict) - len(basis) - 3)
        yield f"{start}{test} → {screen.paint(verdict, _colour(top.nodes[at]))}{screen.paint(basis, GREY)}"


def leaves(table: Table) -> Chart:
    sizes = table.numbers(table["lhs_count"])
    rows, has_classes = highest(sizes, MOST_BARS), table.has_numbers("confidence")
    members, groups = table.groups(table["prediction"], rows) if has_classes else (None, None)
    texts = [
        f"{number(size)} → {said}"
        for size, said in zip(sizes[rows], table.labels([table["prediction"]], rows), strict=True)
    ]
    if has_classes:
        shares = table.numbers(table["confidence"])[rows]
        texts = [f"{text} ({percent(share)})" for text, share in zip(texts, shares, strict=True)]
    labels = table.labels(up_to(table, "condition"), rows)
    colours = np.zeros(len(rows), int) if members is None else members
    bars = list(map(Bar, labels, sizes[rows], texts, table.tips(rows), colours))
    remarks = part_of(len(rows), len(table), "conditions", "The widest {}")
    return Chart("Conditions and their predictions", remarks, Bars(bars, "rows that meet the condition", groups))
