"""A forest plot: estimates as dots, each on a line that spans its interval, beside an axis at 0."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mql.charts.figures.bars import Bar
from mql.charts.figures.style import BLUE, LINE, MUTED, ORANGE, Screen, Spec, placed, stacked
from mql.charts.figures.text import cut, padded, pixels
from mql.wording import width

_LONGEST, _ROW = 380, LINE + 7


class Intervals(NamedTuple):
    # Their values are finite.
    estimates: Sequence[Bar]
    # How far each interval reaches to either side, or 0 for none.
    margins: Sequence[float]
    measure: str

    def spec(self) -> Spec:
        zero, places = self._places(_LONGEST)
        labels, texts, lines, dots = [], [], [], []
        for at, (one, (low, middle, high)) in enumerate(zip(self.estimates, places, strict=True)):
            y, colour = _ROW * (at + 0.5), (ORANGE if one.value < 0 else BLUE).rgb
            labels.append({"x": -12, "y": y, "text": cut(one.label, 56), "tip": one.tip})
            texts.append({"x": _LONGEST + 12, "y": y, "text": cut(one.text, 40)})
            lines.append({"x": low, "x2": high, "y": y, "y2": y, "stroke": colour})
            dots.append({"x": middle, "y": y, "fill": colour, "tip": one.tip})
        height = _ROW * len(dots)
        layers = [
            placed("rule", [{"x": zero, "x2": zero, "y": 0, "y2": height}], color=MUTED),
            placed("rule", lines, strokeWidth=2),
            placed("circle", dots, size=50, opacity=1),
            placed("text", labels, align="right"),
            placed("text", texts, align="left", color=MUTED),
            placed(
                "text",
                [*stacked(["0"], zero, height + 10), *stacked([self.measure], _LONGEST / 2, height + 26)],
                color=MUTED,
            ),
        ]
        widest = max(pixels(cut(one.text, 40)) for one in self.estimates)
        return {"width": _LONGEST + 12 + widest, "height": height, "layer": layers}

    def lines(self, screen: Screen) -> Iterable[str]:
        texts = min(max(width(one.text) for one in self.estimates), screen.width // 3)
        space = screen.width - texts - 3
        labels = min(max(width(one.label[:200]) for one in self.estimates), max(space // 2, space - 24))
        size = min(space - labels, 50)
        zero, places = self._places(size - 1)
        for one, own in zip(self.estimates, places, strict=True):
            (low, middle, high), cells = map(round, own), [" "] * size
            cells[low : high + 1] = "─" * (high + 1 - low)
            cells[round(zero)] = "┼" if low <= round(zero) <= high else "│"
            cells[middle] = screen.paint("●", ORANGE if one.value < 0 else BLUE)
            yield f"{padded(one.label, labels)}  {''.join(cells)} {cut(one.text, texts)}"
        yield cut(" " * (labels + 2) + self.measure, screen.width)

    def _places(self, space: float) -> tuple[float, list[list[float]]]:
        """Where 0 lies, and each interval's start, estimate and end."""
        ends = np.array([one.value for one in self.estimates])[:, None] + np.outer(self.margins, [-1, 0, 1])
        low, high = min(ends.min(), 0), max(ends.max(), 0)
        return float(-low / (high - low or 1) * space), ((ends - low) / (high - low or 1) * space).tolist()
