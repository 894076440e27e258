"""The charts of one case. All have time going up, on one scale, so that they can be read across."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from explorer.report.canvas import Canvas, Scale, linear_scale, time_scale
from explorer.results.history import History, Timed

GOLDEN_RATIO = 0.618034  # its multiples spread dots evenly with no randomness


@dataclass(frozen=True)
class Chart:
    title: str
    svg: Markup | None = None
    instead: str = ""  # what to say where there is nothing to draw
    slots: tuple[str, ...] = ()  # names along the bottom, which the page sets as text


@dataclass(frozen=True)
class Charts:
    search: list[Chart]
    resources: list[Chart]
    rival_is_drawn: bool
    floor_is_drawn: bool
    clipped_count: int  # trials too slow for the scale, drawn on its top edge


def draw_charts(canvas: Canvas, history: History, series: Mapping[str, int]) -> Charts | None:
    if len(history.timed) < 2:
        return None
    painter = _Painter(canvas, history, series)
    return Charts(
        search=[
            painter.progress("Best so far, by trial", lambda trial: trial.number),
            painter.progress("Best so far, by seconds of sweeping", lambda trial: trial.seconds),
            painter.spread(),
        ],
        resources=[
            painter.resource("Registers per thread", lambda trial: trial.row.registers),
            painter.resource("Occupancy", lambda trial: trial.row.occupancy and 100 * trial.row.occupancy, "%"),
            painter.resource("Spills", lambda trial: trial.row.spill_bytes, " B"),
        ],
        rival_is_drawn=painter.rival_us is not None,
        floor_is_drawn=painter.floor_us is not None,
        clipped_count=sum(trial.time_us > painter.times.high for trial in history.timed),
    )


class _Painter:
    def __init__(self, canvas: Canvas, history: History, series: Mapping[str, int]) -> None:
        self.canvas, self.history, self.series = canvas, history, series
        times = [trial.time_us for trial in history.timed]
        best, standing = min(times), history.standing
        # A few very slow configs must not flatten the rest, but every variant's best stays in view.
        bulk = max(float(np.quantile(times, 0.9, method="lower")), *(v[0].time_us for v in history.by_variant.values()))
        top = min(max(times), best * max(bulk / best, 1.1) ** 1.5)
        rival = standing.fastest_rival if standing else None
        self.rival_us = _if_within(rival.time_us if rival else None, best / 4, top * 2)
        self.floor_us = _if_within(standing.floor_us if standing else None, best / 4, top * 2)
        ends = [best, top, *filter(None, [self.rival_us, self.floor_us])]
        self.times = time_scale(min(ends), max(ends))
        leader = history.leader
        self.leader = next((t for t in reversed(history.timed) if leader and t.row.config == leader.config), None)

    def progress(self, title: str, position: Callable[[Timed], float]) -> Chart:
        timed = self.history.timed
        xs = [position(trial) for trial in timed]
        if not xs[-1]:
            return Chart(title, instead="Not recorded.")
        self.canvas.start(linear_scale(0, xs[-1], whole=isinstance(xs[-1], int)), self.times)
        self._levels()
        self._dots(timed, xs)
        self.canvas.line(xs, list(itertools.accumulate((trial.time_us for trial in timed), min)), steps=True)
        return Chart(title, self.canvas.svg(title))

    def spread(self) -> Chart:
        variants = self.history.by_variant
        self.canvas.start(Scale(0, len(variants), {}), self.times)
        self._levels()
        for slot, trials in enumerate(variants.values()):
            self._dots(trials, [slot + 0.2 + 0.6 * ((0.5 + rank * GOLDEN_RATIO) % 1) for rank in range(len(trials))])
            self.canvas.line([slot + 0.15, slot + 0.85], [statistics.median(trial.time_us for trial in trials)] * 2)
        title = "Each variant's spread and median"
        return Chart(title, self.canvas.svg(title), slots=tuple(variants))

    def resource(self, title: str, amount: Callable[[Timed], float | None], unit: str = "") -> Chart:
        known = [(trial, x) for trial in self.history.timed if (x := amount(trial)) is not None]
        xs = [x for _, x in known]
        if len(set(xs)) < 2:
            return Chart(title, instead=f"{xs[0]:,.3g}{unit} in every trial." if xs else "Not recorded.")
        self.canvas.start(linear_scale(min(xs), max(xs), lambda tick: f"{tick:,g}{unit}"), self.times)
        self._dots([trial for trial, _ in known], xs)
        return Chart(title, self.canvas.svg(f"Time against {title.lower()}"))

    def _dots(self, trials: list[Timed], xs: list[float]) -> None:
        points = defaultdict(list)
        for trial, x in zip(trials, xs, strict=True):
            points[trial.row.variant].append((x, trial.time_us))
            if trial is self.leader:
                self.canvas.ring(x, trial.time_us)
        for variant, pairs in points.items():
            self.canvas.dots([x for x, _ in pairs], [y for _, y in pairs], self.series[variant])

    def _levels(self) -> None:
        if self.rival_us:
            self.canvas.level(self.rival_us)
        if self.floor_us:
            self.canvas.level(self.floor_us, dotted=True)


def _if_within(time_us: float | None, low: float, high: float) -> float | None:
    return time_us if time_us and low <= time_us <= high else None
