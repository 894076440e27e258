"""The charts of one case. They share one time axis, so that they can be read across."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from operator import attrgetter

import numpy as np

from explorer.report.canvas import Axis, Canvas, linear_axis, log_axis
from explorer.report.phrases import round_duration
from explorer.results.history import History, Timed
from explorer.results.standing import Standing
from explorer.units import energy

GOLDEN_RATIO = 0.618034  # Its multiples spread dots evenly with no randomness.
LABEL_CHARACTERS = 42  # This many fit under a chart.


class Charts:
    """`search` and `resources` map a title to its chart, or to what the page says where there is nothing to draw."""

    def __init__(self, history: History, series: Mapping[str, int]) -> None:
        self._history, self._series = history, series
        times = [trial.time_us for trial in history.timed]
        best, standing, leader = min(times), history.standing, history.leader
        # A few very slow configs must not flatten the rest, but every variant's best stays in view.
        bulk = max(float(np.quantile(times, 0.9, method="lower")), *(v[0].time_us for v in history.by_variant.values()))
        top = min(max(times), best * max(bulk / best, 1.1) ** 1.5)
        rival = standing.fastest_rival if standing else None
        levels = {"rival": rival.time_us if rival else None, "floor": standing.floor_us if standing else None}
        self.levels = {name: time_us for name, time_us in levels.items() if time_us and best / 4 <= time_us <= top * 2}
        ends = [best, top, *self.levels.values()]
        self._times = log_axis(min(ends), max(ends), round_duration)
        self._leader = next((t for t in reversed(history.timed) if leader and t.row.config == leader.config), None)
        self.clipped_count = sum(time_us > self._times.high for time_us in times)
        self.search = {
            "Best so far, by trial": self._progress(lambda trial: trial.number),
            "Best so far, by seconds of sweeping": self._progress(lambda trial: trial.seconds),
            "Each variant's spread and median": self._spread(),
        }
        self.resources = {
            "Registers per thread": self._resource(lambda trial: trial.row.registers),
            "Occupancy": self._resource(lambda trial: trial.row.occupancy and 100 * trial.row.occupancy, "%"),
            "Spills": self._resource(lambda trial: trial.row.spill_bytes, " B"),
        }
        self.energy = self._energy(standing) if standing and standing.energies else {}

    def _energy(self, standing: Standing) -> dict[str, Canvas]:
        """A line joins the configs that no other beats on both time and energy."""
        numbers = {trial.row.config: trial.number for trial in self._history.timed}
        rows = [row for row in standing.energies if row.config in numbers]
        times_us, charts = [row.time_us or 0 for row in standing.energies], {}
        for title, column, label in (
            ("Energy against time", "energy_mj", energy),
            ("Power against time", "power_w", "{:g} W".format),
        ):
            point, amounts = attrgetter("time_us", column), [getattr(row, column) for row in standing.energies]
            axes = (
                log_axis(min(times_us), max(times_us), round_duration, 4),
                log_axis(min(amounts), max(amounts), label),
            )
            canvas = charts[title] = Canvas(*axes)
            if column == "energy_mj":
                canvas.add_line(list(map(point, standing.pareto_front)))
            for row in rows:
                canvas.add_dots([point(row)], self._series[row.variant], [numbers[row.config]])
                if row.config == standing.winner.config:
                    canvas.add_ring(*point(row), numbers[row.config])
        return charts

    def _progress(self, position: Callable[[Timed], float]) -> Canvas | str:
        timed = self._history.timed
        if not (last := position(timed[-1])):
            return "Not recorded."
        canvas = self._scatter(linear_axis(0, last, whole=isinstance(last, int)), [(position(t), t) for t in timed])
        steps = [(position(timed[0]), timed[0].time_us)]
        for trial in timed:
            if trial.time_us < steps[-1][1]:
                steps += [(position(trial), steps[-1][1]), (position(trial), trial.time_us)]
        canvas.add_line([*steps, (last, steps[-1][1])])
        return self._with_levels(canvas)

    def _spread(self) -> Canvas:
        variants = self._history.by_variant
        room = max(LABEL_CHARACTERS // len(variants), 2)
        names = {at + 0.5: name[: room - 1] + "…" if name[room:] else name for at, name in enumerate(variants)}
        placed = [
            (slot + 0.2 + 0.6 * ((0.5 + rank * GOLDEN_RATIO) % 1), trial)
            for slot, trials in enumerate(variants.values())
            for rank, trial in enumerate(trials)
        ]
        canvas = self._scatter(Axis(0, len(variants), names), placed)
        for slot, trials in enumerate(variants.values()):
            median_us = statistics.median(trial.time_us for trial in trials)
            canvas.add_line([(slot + 0.15, median_us), (slot + 0.85, median_us)])
        return self._with_levels(canvas)

    def _resource(self, amount: Callable[[Timed], float | None], unit: str = "") -> Canvas | str:
        placed = [(x, trial) for trial in self._history.timed if (x := amount(trial)) is not None]
        xs = {x for x, _ in placed}
        if len(xs) < 2:
            return f"{xs.pop():,.3g}{unit} in every trial." if xs else "Not recorded."
        return self._scatter(linear_axis(min(xs), max(xs), lambda tick: f"{tick:,g}{unit}"), placed)

    def _scatter(self, x_axis: Axis, placed: list[tuple[float, Timed]]) -> Canvas:
        canvas, by_variant = Canvas(x_axis, self._times), defaultdict(list)
        for x, trial in placed:
            by_variant[trial.row.variant].append((x, trial))
            if trial is self._leader:
                canvas.add_ring(x, trial.time_us, trial.number)
        for variant, own in by_variant.items():
            canvas.add_dots([(x, t.time_us) for x, t in own], self._series[variant], [t.number for _, t in own])
        return canvas

    def _with_levels(self, canvas: Canvas) -> Canvas:
        for name, time_us in self.levels.items():
            canvas.add_level(time_us, name)
        return canvas
