"""The geometry of a chart. matplotlib picks the ticks and maps data to pixels, and chart.html draws the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.scale import LogTransform
from matplotlib.ticker import Locator, LogLocator, MaxNLocator
from matplotlib.transforms import Bbox, BboxTransform, IdentityTransform, blended_transform_factory

DOT_PITCH = 2.5  # Dots of one series that are closer than this many pixels are drawn once.
MARKERS, COLOURS = 5, 7  # style.css defines this many of each.

# A dot stands for a trial, given by its number, or for a case, given by its key and the lines of its tooltip.
Subject = int | tuple[tuple[str, ...], list[str]]


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False


def linear_axis(low: float, high: float, label: Callable[[float], str] = "{:,g}".format, whole: bool = True) -> Axis:
    margin = (high - low) * 0.04 or 1
    ticks = MaxNLocator(5, integer=whole, steps=[1, 2, 5, 10]).tick_values(low - margin, high + margin)
    shown = [tick for tick in ticks if max(low - margin, 0) <= tick <= high + margin]
    return Axis(low - margin, high + margin, {tick: label(tick + 0.0) for tick in shown})


def log_axis(low: float, high: float, label: Callable[[float], str], most_ticks: int = 7) -> Axis:
    margin = max((high / low) ** 0.05, 1.005)
    low, high = low / margin, high * margin
    locators: list[Locator] = [MaxNLocator(most_ticks - 1, steps=[1, 2, 5, 10])] if high / low < 2.5 else []
    locators += [LogLocator(subs=steps, numticks=99) for steps in ([1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1])]
    for locator in locators:
        if len(ticks := [tick for tick in locator.tick_values(low, high) if low <= tick <= high]) <= most_ticks:
            break
    return Axis(low, high, {tick: label(tick) for tick in ticks[:: len(ticks) // (most_ticks + 1) + 1]}, is_log=True)


class Canvas:
    """One chart's marks, in the SVG's units, which are about a pixel each on a phone."""

    width, height = 340, 210
    left, right, top, bottom = 56, 328, 8, 188

    def __init__(self, x: Axis, y: Axis) -> None:
        self._limits = np.array([[x.low, y.low], [x.high, y.high]])
        scales = blended_transform_factory(*(LogTransform(10) if a.is_log else IdentityTransform() for a in (x, y)))
        frame = Bbox.from_extents(self.left, self.bottom, self.right, self.top)
        self._to_pixels = scales + BboxTransform(Bbox(scales.transform(self._limits)), frame)
        self.x_ticks = [(self._place([(tick, y.low)])[0][0], label) for tick, label in x.ticks.items()]
        self.y_ticks = [(self._place([(x.low, tick)])[0][1], label) for tick, label in y.ticks.items()]
        self.lines: list[tuple[str, list[list[float]]]] = []
        self.dots: list[tuple[int, list[tuple[list[float], Subject]]]] = []
        self.rings: list[tuple[list[float], Subject]] = []

    def add_dots(self, points: Sequence[tuple[float, float]], series: int, subjects: Sequence[Subject]) -> None:
        pixels = self._place(points)
        _, distinct = np.unique(np.round(np.divide(pixels, DOT_PITCH)), axis=0, return_index=True)
        self.dots.append((series, [(pixels[index], subjects[index]) for index in distinct.tolist()]))

    def add_curve(self, points: Sequence[tuple[float, float]], series: int, subjects: Sequence[Subject]) -> None:
        self.add_line(points, f"c{series % COLOURS}")
        self.add_dots(points, series, subjects)

    def add_ring(self, x: float, y: float, subject: Subject) -> None:
        self.rings.append((self._place([(x, y)])[0], subject))

    def add_line(self, points: Sequence[tuple[float, float]], css_class: str = "") -> None:
        self.lines.append((css_class, self._place(points)))

    def add_level(self, y: float, css_class: str) -> None:
        self.add_line([(x, y) for x in self._limits[:, 0]], css_class)

    def _place(self, points: Sequence[tuple[float, float]]) -> list[list[float]]:
        """A point beyond the limits is drawn on the edge."""
        return self._to_pixels.transform(np.clip(points, *self._limits)).round(1).tolist()
