"""Series as lines."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mql.charts.figures.axes import DAY, MARKERS, TIME, Axis, Trace, plane_lines
from mql.charts.figures.scatter import ZOOM
from mql.charts.figures.style import DARK, HEIGHT, PALETTE, WIDTH, Colour, Groups, Screen, Spec, layer, tip
from mql.charts.figures.text import distinct, number
from mql.kernels.job import Array

MOST_CURVES = len(PALETTE) - 1
MOST_POINTS = 1_200
_LEADING = Colour(DARK, 250)


class Curve(NamedTuple):
    """`x` is finite and rises. Where `y` is NaN the line has a gap."""

    name: str
    x: Array
    y: Array

    def thinned(self) -> "Curve":
        """The lowest and highest point of each stretch, so that no spike is lost."""
        if len(self.x) <= MOST_POINTS:
            return self
        step = -(-2 * len(self.x) // MOST_POINTS)
        stretches = np.append(self.y, np.full(-len(self.y) % step, np.nan)).reshape(-1, step)
        extremes = [np.nan_to_num(sign * stretches, nan=np.inf).argmin(axis=1) for sign in (1, -1)]
        kept = np.unique(np.array(extremes) + step * np.arange(len(stretches)))
        return Curve(self.name, self.x[kept], self.y[kept])


class Curves(NamedTuple):
    x_axis: Axis
    y_axis: Axis
    curves: Sequence[Curve]
    legend: str = ""
    # Whether the first curve is what the others are compared with.
    has_reference: bool = False

    @property
    def _groups(self) -> Groups:
        return Groups(
            self.legend, [curve.name for curve in self.curves], ([_LEADING] if self.has_reference else []) + PALETTE
        )

    def spec(self) -> Spec:
        names = distinct(self._groups.names, 48)
        encoding = {"x": self.x_axis.encoding("x", grid=False), "y": self.y_axis.encoding("y")}
        colours = self._groups.encoding(symbolType="stroke", symbolStrokeWidth=3)
        colours["scale"]["domain"] = names
        encoding["color"] = colours if len(self.curves) > 1 else colours | {"legend": None}
        data: list[list[Spec]] = [
            [{"x": x, "y": None if y != y else y, "group": name} for x, y in np.transpose(curve.thinned()[1:]).tolist()]
            for name, curve in zip(names, self.curves, strict=True)
        ]
        # The first curves matter most, so they are drawn last.
        layers = [
            layer("line", points, encoding, strokeWidth=1 if len(points) > 400 else 1.8, strokeJoin="round", clip=True)
            for points in data[::-1]
        ]
        if self.has_reference:
            layers[-1]["mark"] |= {"strokeWidth": 3, "strokeDash": [7, 4]}
        dots = [dot | {"tip": self._tip(dot)} for points in data for dot in points if dot["y"] is not None]
        opacity = int(max(map(len, data)) <= 40)
        layers.append(layer("circle", dots, encoding, size=34, opacity=opacity, clip=True) | {"params": ZOOM})
        return {"width": WIDTH + 80, "height": HEIGHT - 40, "layer": layers}

    def _tip(self, dot: Spec) -> dict[str, str]:
        x = f"{dot['x']:.15g}"
        if self.x_axis.unit == TIME:
            x = np.datetime_as_string(np.datetime64(int(dot["x"]), "ms"), "s" if dot["x"] % DAY else "D")
        return tip([(self.x_axis.title, x.replace("T", " ")), (dot["group"], number(dot["y"]))])

    def lines(self, screen: Screen) -> Iterable[str]:
        traces, legend = [], []
        for at, (curve, colour) in enumerate(zip(self.curves, self._groups.colours, strict=False)):
            is_marked = (self.has_reference and not at) or not (screen.has_colour or len(self.curves) == 1)
            marker = MARKERS[at] if is_marked else "braille"
            _, x, y = curve.thinned()
            for part in np.split(np.arange(len(x)), np.flatnonzero(np.isnan(y))):
                known = part[~np.isnan(y[part])]
                traces.append(Trace(x[known], y[known], colour, marker, is_joined=True))
            legend.append((marker if is_marked else "⠒", colour, curve.name))
        yield from plane_lines(screen, self.x_axis, self.y_axis, traces[::-1])
        if len(self.curves) > 1:
            yield from screen.legend(self.legend, legend)
