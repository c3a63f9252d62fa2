"""Colours, and the pieces of Vega-Lite that figures share.

Users' text enters a specification only as data and as titles. Fields have fixed names, and no expression holds any.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from mql.charts.figures.text import cut, distinct
from mql.wording import width

Spec = dict[str, Any]
Tip = dict[str, str]


class Colour(NamedTuple):
    rgb: str
    # The nearest of a terminal's 256 that shows on both dark and light ground.
    code: int

    def tint(self, strength: float) -> str:
        """From white at 0 to the colour itself at 1."""
        return "#" + "".join(f"{round(255 - (255 - part) * strength):02x}" for part in bytes.fromhex(self.rgb[1:]))


# Okabe and Ito's colours, which stay apart for the colour-blind. Their yellow is darkened to show on white.
BLUE, ORANGE, GREEN = Colour("#0072b2", 32), Colour("#e69f00", 214), Colour("#009e73", 36)
RED, GREY = Colour("#d55e00", 166), Colour("#8a9099", 245)
PALETTE = [BLUE, ORANGE, GREEN, Colour("#cc79a7", 175), Colour("#56b4e9", 117), RED, Colour("#b5a800", 142), GREY]
DARK, MUTED, FAINT = "#1f2933", "#5f6b7a", "#e6e9ed"
WIDTH, HEIGHT, LINE = 560, 360, 15

_LABELS = {"labelColor": MUTED, "labelFontSize": 11, "titleColor": DARK, "titleFontSize": 12, "titleFontWeight": 400}
CONFIG = {
    "font": "Arial, Liberation Sans, Helvetica, sans-serif",
    "padding": 16,
    "view": {"stroke": None},
    # Vega-Lite would describe each mark by an expression made from the titles.
    "mark": {"aria": False},
    "text": {"fontSize": 12, "color": DARK, "baseline": "middle"},
    "title": {"anchor": "start", "fontSize": 16, "color": DARK, "offset": 16}
    | {"subtitleFontSize": 12, "subtitleColor": MUTED, "subtitlePadding": 6, "subtitleLineHeight": 16},
    "axis": _LABELS | {"gridColor": FAINT, "domain": False, "ticks": False, "labelPadding": 6, "titlePadding": 10},
    "legend": _LABELS | {"labelLimit": 0, "titleLimit": 0, "labelFontSize": 12, "symbolOpacity": 1},
}


class Screen(NamedTuple):
    width: int
    has_colour: bool

    def paint(self, text: str, colour: Colour) -> str:
        return f"\x1b[38;5;{colour.code}m{text}\x1b[0m" if self.has_colour and text else text

    def legend(self, title: str, entries: Iterable[tuple[str, Colour, str]]) -> Iterable[str]:
        """Each entry is a marker, its colour and its meaning."""
        line = cut(title, self.width - 1) + (":" if title else "")
        used = width(line)
        for marker, colour, name in entries:
            name = cut(name, self.width - 2)
            if used and used + 4 + width(name) > self.width:
                yield line
                line, used = "", 0
            gap = "  " if used else ""
            line, used = f"{line}{gap}{self.paint(marker, colour)} {name}", used + len(gap) + 2 + width(name)
        yield line


class Figure(Protocol):
    def spec(self) -> Spec: ...

    def lines(self, screen: Screen) -> Iterable[str]:
        """Printable, and none wider than the screen."""


class Groups(NamedTuple):
    """What the colours mean."""

    title: str
    names: Sequence[str]
    colours: Sequence[Colour] = PALETTE

    def encoding(self, **legend: Any) -> Spec:
        scale = {"domain": distinct(self.names), "range": [colour.rgb for colour in self.colours[: len(self.names)]]}
        return {"field": "group", "type": "nominal", "scale": scale, "legend": {"title": cut(self.title, 32), **legend}}


def colour_of(group: int) -> Colour:
    return PALETTE[group % len(PALETTE)]


def tip(pairs: Iterable[tuple[str, str]]) -> Tip:
    # The colon matters: Vega would fetch the value of a key called `image`.
    return {f"{cut(name, 40)}:": cut(value, 200) for name, value in pairs}


def as_given(field: str) -> Spec:
    """A channel whose values are pixels or colours already."""
    return {"field": field, "type": "nominal" if field in ("fill", "stroke") else "quantitative", "scale": None}


def layer(mark: str, data: Sequence[Spec], encoding: Spec, **properties: Any) -> Spec:
    if data and "tip" in data[0]:
        properties["tooltip"] = {"expr": "datum.tip"}
    return {"data": {"values": list(data)}, "mark": {"type": mark, **properties}, "encoding": encoding}


def placed(mark: str, data: Sequence[Spec], **properties: Any) -> Spec:
    """A layer whose data names its own channels, in pixels and colours."""
    fields = data[0].keys() if data else ()
    encoding = {name: as_given(name) for name in ("x", "y", "fill", "stroke", "strokeWidth") if name in fields}
    encoding |= {name: {"field": name} for name in ("x2", "y2", "text", "detail") if name in fields}
    return layer(mark, data, encoding, **properties)


def stacked(lines: Sequence[str], x: float, middle: float, **more: Any) -> list[Spec]:
    """Lines of text, as data for `placed`."""
    top = middle - LINE * (len(lines) - 1) / 2
    return [{"x": x, "y": top + LINE * at, "text": line, **more} for at, line in enumerate(lines)]
