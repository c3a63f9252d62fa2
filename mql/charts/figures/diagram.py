"""Boxes and arrows from left to right, laid out in layers with few crossings (Sugiyama, Tagawa and Toda, 1981)."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import TopologicalSorter
from itertools import accumulate, combinations, pairwise
from statistics import fmean
from typing import NamedTuple

from mql.charts.figures.style import BLUE, GREY, LINE, Screen, Spec, Tip, placed, stacked
from mql.charts.figures.text import cut, padded, pixels
from mql.wording import width

Edge = tuple[int, int]

_SWEEPS = 12
_GAP, _LANE = 12, 2


class GraphLayout(NamedTuple):
    """Places past the nodes' own are waypoints, which take a long edge through the layers between its ends."""

    layers: Sequence[int]
    middles: Sequence[float]
    # For each edge, its places from start to end.
    routes: Sequence[Sequence[int]]


def lay_out(heights: Sequence[float], edges: Sequence[Edge]) -> GraphLayout:
    layers, routes = _layers(len(heights), edges), []
    for start, end in edges:
        between = range(layers[start] + 1, layers[end])
        routes.append([start, *range(len(layers), len(layers) + len(between)), end])
        layers += between
    links = [link for route in routes for link in pairwise(route)]
    before, after = (
        [[link[side] for link in links if link[1 - side] == at] for at in range(len(layers))] for side in (0, 1)
    )
    columns = _ordered(layers, links, before, after)

    sizes, middles = [*heights, *[_LANE] * (len(layers) - len(heights))], [0.0] * len(layers)
    for sweep in range(2 * _SWEEPS):
        for column in columns[:: -1 if sweep % 2 else 1]:
            wishes = [fmean(middles[other] for other in before[at] + after[at] or [at]) for at in column]
            for at, middle in zip(column, _spaced(wishes, [sizes[at] for at in column]), strict=True):
                middles[at] = middle
    top = min(middle - size / 2 for middle, size in zip(middles, sizes, strict=True))
    return GraphLayout(layers, [middle - top for middle in middles], routes)


def _layers(size: int, edges: Sequence[Edge]) -> list[int]:
    parents = {node: [start for start, end in edges if end == node] for node in range(size)}
    order, layers = list(TopologicalSorter(parents).static_order()), [0] * size
    for node in order:
        layers[node] = max((layers[parent] + 1 for parent in parents[node]), default=0)
    for node in reversed(order):  # Moving right shortens more edges than it stretches.
        children = [layers[end] for start, end in edges if start == node]
        if len(children) > len(parents[node]):
            layers[node] = min(children) - 1
    return layers


def _ordered(
    layers: Sequence[int], links: Sequence[Edge], before: Sequence[list[int]], after: Sequence[list[int]]
) -> list[list[int]]:
    """Each layer is sorted in turn by where its neighbours are, and the best of all sweeps is kept."""
    columns = [[at for at, layer in enumerate(layers) if layer == wanted] for wanted in range(max(layers) + 1)]
    ranks = {at: (rank + 0.5) / len(column) for column in columns for rank, at in enumerate(column)}
    rivals = [(one, other) for one, other in combinations(links, 2) if layers[one[0]] == layers[other[0]]]
    tried = []
    for sweep in range(_SWEEPS):
        neighbours = before if sweep % 2 else after
        for column in columns[:: 1 if sweep % 2 else -1]:
            column.sort(key=lambda at: fmean(ranks[other] for other in neighbours[at] or [at]))
            ranks |= {at: (rank + 0.5) / len(column) for rank, at in enumerate(column)}
        crossings = sum((ranks[a] - ranks[c]) * (ranks[b] - ranks[d]) < 0 for (a, b), (c, d) in rivals)
        tried.append((crossings, [list(column) for column in columns]))
    return min(tried)[1]


def _spaced(wishes: Sequence[float], sizes: Sequence[float]) -> list[float]:
    """The middles nearest to those wished for that keep their order and do not overlap: neighbours that clash pool."""
    offsets = [sum(sizes[:at]) + _GAP * at + size / 2 for at, size in enumerate(sizes)]
    pools: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        pools.append([wish - offset])
        while len(pools) > 1 and fmean(pools[-2]) > fmean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    shifts = [fmean(pool) for pool in pools for _ in pool]
    return [shift + offset for shift, offset in zip(shifts, offsets, strict=True)]


_INSET, _HEAD = 9, 7


class Box(NamedTuple):
    # Printable lines, the heading's in bold.
    heading: Sequence[str]
    body: Sequence[str]
    tip: Tip
    fill: str = "#f6f7f9"
    stroke: str = "#b4bac2"
    above: Sequence[str] = ()

    @property
    def height(self) -> float:
        return LINE * (len(self.above) + len(self.heading) + len(self.body)) + 11

    @property
    def width(self) -> float:
        return max([*(pixels(line, 13) for line in self.heading), *map(pixels, [*self.above, *self.body])]) + 2 * _INSET


class Arrow(NamedTuple):
    start: int
    end: int
    # From 0 to 1.
    weight: float
    tip: Tip
    is_dashed: bool = False


class Diagram(NamedTuple):
    boxes: Sequence[Box]
    arrows: Sequence[Arrow]
    # A terminal has no room for crossing lines, so it gets the same facts in another form.
    lines: Callable[[Screen], Iterable[str]]
    # A tree brings its own, and needs no heads on its arrows.
    layout: GraphLayout | None = None
    gap: int = 56

    def spec(self) -> Spec:
        boxes = self.boxes
        edges = [(arrow.start, arrow.end) for arrow in self.arrows]
        layers, middles, routes = self.layout or lay_out([box.height for box in boxes], edges)
        widths = [0.0] * (max(layers) + 1)
        for box, at in zip(boxes, layers, strict=False):
            widths[at] = max(widths[at], box.width)
        lefts = [0, *accumulate(wide + self.gap for wide in widths)]

        paths: tuple[list[Spec], list[Spec]] = [], []
        head = 0 if self.layout else _HEAD
        for number, (arrow, route) in enumerate(zip(self.arrows, routes, strict=True)):
            look = {"detail": number, "strokeWidth": 1.1 + (3 if head else 7) * arrow.weight, "tip": arrow.tip}
            for at in route:
                left, right = lefts[layers[at]], lefts[layers[at]] + widths[layers[at]]
                # Two level points at each stop make the curve leave and arrive level.
                ends = (
                    (right - 1, right + 2)
                    if at == route[0]
                    else (left - head - 3, left - head + 1 if at == route[-1] else right)
                )
                paths[arrow.is_dashed].extend({"x": x, "y": middles[at], **look} for x in ends)
        heads = [{"x": lefts[layers[at]] - 5, "y": middles[at]} for at in sorted({end for _, end in edges if head})]

        frames, headings, bodies = [], [], []
        for box, at, middle in zip(boxes, layers, middles, strict=False):
            corners = {
                "x": lefts[at],
                "x2": lefts[at] + widths[at],
                "y": middle - box.height / 2,
                "y2": middle + box.height / 2,
            }
            frames.append(corners | {"fill": box.fill, "stroke": box.stroke, "tip": box.tip})
            texts = stacked(
                [*box.above, *box.heading, *box.body], lefts[at] + widths[at] / 2, middle + 0.5, tip=box.tip
            )
            bold = slice(len(box.above), len(texts) - len(box.body))
            headings += texts[bold]
            bodies += texts[: bold.start] + texts[bold.stop :]
        drawn = [
            placed("line", paths[0], interpolate="monotone", color="#aab1ba", opacity=0.85),
            placed("line", paths[1], interpolate="monotone", color="#aab1ba", strokeDash=[6, 4]),
            placed("point", heads, shape="triangle-right", filled=True, color=GREY.rgb, opacity=1, size=130),
            placed("rect", frames, cornerRadius=5),
            placed("text", headings, fontWeight=700),
            placed("text", bodies),
        ]
        height = max(middle + box.height / 2 for box, middle in zip(boxes, middles, strict=False))
        return {"width": lefts[-1] - self.gap, "height": height, "layer": [one for one in drawn if one["encoding"]]}


class Inflow(NamedTuple):
    label: str
    figures: str
    is_dashed: bool = False


def fans(families: Sequence[tuple[str, Sequence[Inflow]]], screen: Screen) -> Iterable[str]:
    """Each target with the arrows that come into it."""
    sources = [source for _, own in families for source in own]
    figures = min(max((width(source.figures) for source in sources), default=0), screen.width // 3)
    space = screen.width - figures - 8
    right = min(max((width(target) for target, _ in families), default=0), space // 2)
    left = min(max((width(source.label) for source in sources), default=0), space - right)
    right = min(max((width(target) for target, _ in families), default=0), space - left)
    for target, own in families:
        for at, source in enumerate(own):
            joint = "─" if len(own) == 1 else "┬" if not at else "┘" if at == len(own) - 1 else "┤"
            label = cut(source.label, left)
            shaft = ("╌" if source.is_dashed else "─") * (left - width(label) + 1) + joint + ("  " if at else "─▶")
            end = padded("" if at else target, right)
            drawn = f"{screen.paint(shaft, GREY)} {screen.paint(end, BLUE)}"
            yield f"{label} {drawn}  {cut(source.figures, figures)}"
