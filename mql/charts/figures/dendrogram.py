"""Merges as a tree on its side, each at its distance."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from mql.charts.figures.axes import NUMBER, Axis
from mql.charts.figures.style import GREY, WIDTH, Colour, Screen, Spec, Tip, as_given, layer, placed
from mql.charts.figures.text import cut, number, padded
from mql.wording import width

_ROW = 18
_UP, _DOWN, _LEFT, _RIGHT = 1, 2, 4, 8
_JOINTS = " │││─┘┐┤─└┌├─┴┬┼"


class Twig(NamedTuple):
    """A leaf has a label, and a merge has the two that it joins."""

    colour: Colour
    tip: Tip
    label: str = ""
    distance: float = 0.0
    parts: Sequence["Twig"] = ()


class _Placed(NamedTuple):
    twig: Twig
    row: float
    parts: Sequence["_Placed"]


class Dendrogram(NamedTuple):
    root: Twig

    def spec(self) -> Spec:
        placed_twigs = self._placed(whole_rows=False)
        leaves = [one for one in placed_twigs if not one.parts]
        forks = [
            {"x": x, "y": (part.row + 0.5) * _ROW, "fork": at, "step": step, "stroke": twig.colour.rgb, "tip": twig.tip}
            for at, (twig, _, parts) in enumerate(placed_twigs)
            for part, side in zip(parts, (1, -1), strict=False)
            for step, x in zip((-2 * side, -side), (part.twig.distance, twig.distance), strict=True)
        ]
        axis = Axis("distance", NUMBER, 0, 1.02 * self.root.distance or 1)
        encoding = {"x": axis.encoding("x"), "y": as_given("y"), "stroke": as_given("stroke")}
        encoding |= {"detail": {"field": "fork"}, "order": {"field": "step"}}
        ends = [
            {"x": 0, "y": (row + 0.5) * _ROW, "text": cut(twig.label, 48), "fill": twig.colour.rgb, "tip": twig.tip}
            for twig, row, _ in leaves
        ]
        labels = placed("text", [{key: end[key] for key in end if key != "fill"} for end in ends], align="right", dx=-9)
        dots = placed("circle", [{key: end[key] for key in end if key != "text"} for end in ends], size=40, opacity=1)
        layers = [layer("line", forks, encoding, strokeWidth=1.6, strokeJoin="round"), dots, labels]
        return {"width": WIDTH - 80, "height": _ROW * len(leaves), "layer": layers}

    def lines(self, screen: Screen) -> Iterable[str]:
        placed_twigs = self._placed(whole_rows=True)
        leaves = [one.twig for one in placed_twigs if not one.parts]
        labels = min(max(width(leaf.label) for leaf in leaves), screen.width // 2)
        space = min(screen.width - labels - 1, 70)
        cells = [[(0, GREY)] * space for _ in leaves]
        columns: dict[int, int] = {}

        def join(row: float, column: int, ways: int, colour: Colour) -> None:
            cells[int(row)][column] = (cells[int(row)][column][0] | ways, colour)

        for twig, _, parts in placed_twigs:
            # A merge that would share a column with its part is moved on, so that the shape stays readable.
            after = max((columns[id(part.twig)] + 1 for part in parts), default=0)
            column = min(max(round(twig.distance / (self.root.distance or 1) * (space - 1)), after), space - 1)
            columns[id(twig)] = column
            for part in parts:
                for at in range(columns[id(part.twig)], column):
                    join(part.row, at, _RIGHT, part.twig.colour)
                    join(part.row, at + 1, _LEFT, part.twig.colour)
            for row in range(int(parts[0].row), int(parts[1].row)) if parts else ():
                join(row, column, _DOWN, twig.colour)
                join(row + 1, column, _UP, twig.colour)
        for leaf, line in zip(leaves, cells, strict=True):
            runs = groupby(line, key=lambda cell: cell[1] if cell[0] else None)
            texts = ((colour, "".join(_JOINTS[ways] for ways, _ in run)) for colour, run in runs)
            drawn = "".join(screen.paint(text, colour) if colour else text for colour, text in texts)
            yield f"{padded(leaf.label, labels, right=True)} {drawn}".rstrip()
        yield " " * labels + " 0" + padded(f"distance {number(self.root.distance)}", space - 1, right=True)

    def _placed(self, whole_rows: bool) -> list[_Placed]:
        """Parts come before their merge, and leaves from top to bottom."""
        found: list[_Placed] = []

        def place(twig: Twig) -> _Placed:
            parts = [place(part) for part in twig.parts]
            row = (parts[0].row + parts[1].row) / 2 if parts else sum(not one.parts for one in found)
            found.append(_Placed(twig, row // 1 if whole_rows else row, parts))
            return found[-1]

        place(self.root)
        return found
