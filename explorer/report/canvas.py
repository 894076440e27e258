"""Small matplotlib charts as inline SVG whose colours are the page's CSS variables, so that they follow its theme."""

import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

WIDTH, HEIGHT = 340, 210  # in the SVG's units, which are about a pixel each on a phone
LEFT, RIGHT, TOP, BOTTOM = 56, 12, 8, 22
DOT_PITCH = 2.5  # dots of one series that are closer than this are drawn once
MARKERS = "os^Dv"  # style.css draws the same shapes for the legends
COLOURS = 7

# matplotlib takes only real colours, so each CSS variable stands in as a near-black that nothing else uses.
_VARIABLES = ["ink", "muted", "line", *(f"c{index}" for index in range(COLOURS))]
_STAND_INS = {name: f"#0101{index:02x}" for index, name in enumerate(_VARIABLES)}


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    def place(self, values: Sequence[float]) -> np.ndarray:
        """Positions from 0 to 1. A value past an end sits on that end."""
        warp = np.log if self.is_log else np.asarray
        return (warp(np.clip(values, self.low, self.high)) - warp(self.low)) / (warp(self.high) - warp(self.low))


def linear_scale(low: float, high: float, label: Callable[[float], str] = "{:,g}".format, whole: bool = True) -> Scale:
    margin = (high - low) * 0.04 or 1
    ticks = MaxNLocator(5, integer=whole, steps=[1, 2, 5, 10]).tick_values(low - margin, high + margin)
    shown = [tick for tick in ticks if max(low - margin, 0) <= tick <= high + margin]
    return Scale(low - margin, high + margin, {tick: label(tick + 0.0) for tick in shown})


def time_scale(low_us: float, high_us: float) -> Scale:
    margin = max((high_us / low_us) ** 0.05, 1.005)
    low, high = low_us / margin, high_us * margin
    if high / low < 2.5:
        ticks = list(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
    else:
        steps = [1, 1.5, 2, 3, 5, 7] if high / low < 12 else [1, 2, 5] if high / low < 150 else [1]
        decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ticks = [step * 10.0**decade for decade in decades for step in steps]
    return Scale(low, high, {tick: _round_duration(tick) for tick in ticks if low <= tick <= high}, is_log=True)


class Canvas:
    """Draws one chart after another on the same axes: making axes and ticks is most of matplotlib's time."""

    def __init__(self) -> None:
        self._count = 0
        self._figure = Figure(figsize=(WIDTH / 72, HEIGHT / 72), frameon=False)
        box = LEFT / WIDTH, BOTTOM / HEIGHT, 1 - (LEFT + RIGHT) / WIDTH, 1 - (TOP + BOTTOM) / HEIGHT
        self._axes = self._figure.add_axes(box, frameon=False, xlim=(0, 1), ylim=(0, 1), axisbelow=True)
        self._axes.tick_params(bottom=False, left=False, labelcolor=_STAND_INS["muted"], labelsize=11, pad=3)
        self._axes.grid(color=_STAND_INS["line"], linewidth=1, clip_on=False)

    def start(self, x: Scale, y: Scale) -> None:
        self._x, self._y = x, y
        for line in list(self._axes.lines):
            line.remove()
        for axis, scale in (self._axes.xaxis, x), (self._axes.yaxis, y):
            axis.set_ticks(scale.place(list(scale.ticks)), list(scale.ticks.values()))

    def dots(self, xs: Sequence[float], ys: Sequence[float], series: int) -> None:
        points = np.column_stack([self._x.place(xs), self._y.place(ys)])
        _, distinct = np.unique((points * (WIDTH, HEIGHT) / DOT_PITCH).round(), axis=0, return_index=True)
        marker, colour = MARKERS[series % len(MARKERS)], f"c{series % COLOURS}"
        size = (5.5 if len(xs) < 150 else 4) * (0.85 if marker in "sD" else 1)
        self._plot(
            points[distinct, 0], points[distinct, 1], colour, linestyle="", marker=marker, ms=size, mew=0, alpha=0.75
        )

    def ring(self, x: float, y: float) -> None:
        self._plot(self._x.place([x]), self._y.place([y]), "ink", marker="o", ms=12, mfc="none", mew=1.4)

    def line(self, xs: Sequence[float], ys: Sequence[float], steps: bool = False) -> None:
        self._plot(self._x.place(xs), self._y.place(ys), "ink", lw=1.6, drawstyle="steps-post" if steps else "default")

    def level(self, y: float, dotted: bool = False) -> None:
        self._plot([0, 1], self._y.place([y, y]), "muted", lw=1.3, linestyle=":" if dotted else "--")

    def svg(self, description: str) -> Markup:
        self._count += 1
        text = io.StringIO()
        matplotlib.rcParams["svg.hashsalt"] = str(self._count)  # so that ids differ between charts
        FigureCanvasSVG(self._figure).print_svg(text, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
        frame = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}</svg>')
        return frame.format(WIDTH, HEIGHT, description, Markup(_for_the_page(text.getvalue())))

    def _plot(self, xs: Sequence[float] | np.ndarray, ys: np.ndarray, colour: str, **style: Any) -> None:
        self._axes.plot(xs, ys, color=_STAND_INS[colour], clip_on=False, scalex=False, scaley=False, **style)


@contextmanager
def open_canvas() -> Iterator[Canvas]:
    """The caller's own matplotlib settings (a notebook's, say) neither reach the charts nor are changed."""
    with matplotlib.style.context(["default", {"svg.fonttype": "none"}]):
        yield Canvas()


def _for_the_page(document: str) -> str:
    """The drawing alone, smaller, and in the page's font and colours. It holds no text but the ticks' numbers."""
    drawing = document[document.index('<g id="figure') : document.rindex("</svg>")]
    drawing = re.sub(r'<g id="[^"]*"', "<g", drawing)
    drawing = re.sub(r"font(-family)?: [^;\"]*;? ?| transform=\"rotate\(-0 [^\"]*\"|xlink:|(?<=>)\s+(?=<)", "", drawing)
    drawing = re.sub(r"(\.\d)\d{3,}(?![^<]*</text>)", r"\1", drawing)
    for name, stand_in in _STAND_INS.items():
        drawing = drawing.replace(f": {stand_in}", f":var(--{name})")
    return drawing


def _round_duration(time_us: float) -> str:
    scale, unit = (1e6, "s") if time_us >= 1e6 else (1e3, "ms") if time_us >= 1e3 else (1, "µs")
    return f"{time_us / scale:.5g} {unit}"
