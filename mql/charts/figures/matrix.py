"""A table of shaded cells."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from mql.charts.figures.style import BLUE, DARK, GREY, MUTED, RED, Screen, Spec, placed, tip
from mql.charts.figures.text import cut, padded, pixels
from mql.kernels.job import Array
from mql.wording import counted, width

MOST_SIDE = 30


class Side(NamedTuple):
    title: str
    labels: Sequence[str]


class Matrix(NamedTuple):
    down: Side
    across: Side
    texts: Sequence[Sequence[str]]
    # From -1, which is red, through white to 1, which is blue.
    shades: Array
    measure: str

    def spec(self) -> Spec:
        rows, columns = ([cut(label, 36) for label in side.labels] for side in (self.down, self.across))
        is_small = max(len(rows), len(columns)) <= 6
        font, tall = (14, 48) if is_small else (11, 26)
        wide = max(pixels(cut(text, 24), font) + 10 for line in self.texts for text in line)
        widest = max(map(pixels, columns)) + 10
        is_slanted = widest * len(columns) > 760 and widest > wide
        wide = max(wide, 1.6 * tall if is_small else tall, 0 if is_slanted else widest)
        cells, texts = [], []
        for (row, column), shade in np.ndenumerate(self.shades):
            x, y, text = column * wide, row * tall, cut(self.texts[row][column], 24)
            sides = (self.down.title, self.down.labels[row]), (self.across.title, self.across.labels[column])
            told = tip([*sides, (self.measure, text)])
            fill = (BLUE if shade > 0 else RED).tint(0.06 + 0.94 * abs(shade)) if shade else "#f6f7f9"
            cells.append({"x": x, "x2": x + wide, "y": y, "y2": y + tall, "fill": fill, "tip": told})
            ink = "white" if abs(shade) > 0.7 else "#b4bac2" if text == "0" else DARK
            texts.append({"x": x + wide / 2, "y": y + tall / 2, "text": text, "fill": ink, "tip": told})
        lefts = [{"x": -8, "y": (at + 0.5) * tall, "text": label} for at, label in enumerate(rows)]
        tops = [{"x": (at + 0.5) * wide, "y": -12, "text": label} for at, label in enumerate(columns)]
        size = {"width": wide * len(columns), "height": tall * len(rows)}
        above = {"x": size["width"] / 2, "y": -34 - is_slanted * 0.7 * widest, "text": cut(self.across.title, 60)}
        beside = {"x": -26 - max(map(pixels, rows)), "y": size["height"] / 2, "text": cut(self.down.title, 40)}
        layers = [
            placed("rect", cells, stroke="white", strokeWidth=2),
            placed("text", texts, fontSize=font),
            placed("text", lefts, align="right"),
            placed("text", tops, **({"angle": 315, "align": "left"} if is_slanted else {})),
            placed("text", [above], color=MUTED),
            placed("text", [beside], color=MUTED, angle=270),
        ]
        return {**size, "layer": layers}

    def lines(self, screen: Screen) -> Iterable[str]:
        left = min(max(map(width, [self.down.title, *self.down.labels])), screen.width // 3)
        heads = [min(width(label), 36) for label in self.across.labels]
        fitting = (
            most for most in range(36, 6, -1) if left + sum(min(head, most) + 2 for head in heads) <= screen.width
        )
        share = next(fitting, 6)
        widths: list[int] = []
        for label, texts in zip(self.across.labels, zip(*self.texts, strict=True), strict=True):
            cells = min(max(min(width(label), share), *map(width, texts)), screen.width - left - 2)
            if left + sum(widths) + 2 * len(widths) + cells + 2 > screen.width:
                break
            widths.append(cells)
        yield cut(" " * (left + 2) + self.across.title, screen.width)
        names = (padded(label, cells, right=True) for label, cells in zip(self.across.labels, widths, strict=False))
        yield "  ".join([padded(self.down.title, left), *names])
        for label, line, shades in zip(self.down.labels, self.texts, self.shades, strict=True):
            shown = [padded(label, left)]
            for text, shade, cells in zip(line, shades, widths, strict=False):
                cell = padded(text, cells, right=True)
                is_plain = 0 < abs(shade) < 0.5
                shown.append(cell if is_plain else screen.paint(cell, BLUE if shade > 0 else RED if shade else GREY))
            yield "  ".join(shown).rstrip()
        if hidden := len(self.across.labels) - len(widths):
            yield cut(f"(no room for {counted(hidden, 'column')})", screen.width)
