"""Charts speed against size for the shapes of one problem, and finds the one config that serves them best."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from explorer.model.config import Config
from explorer.model.hardware import DeviceKind
from explorer.report.canvas import Canvas, Subject, linear_axis, log_axis
from explorer.report.phrases import case_details, percent, round_amount
from explorer.results.history import History
from explorer.results.schema import Row
from explorer.results.standing import Standing
from explorer.units import duration, rate


@dataclass(frozen=True)
class Scaling:
    """The cases differ only in their shapes. All have a winner, and they come smallest first."""

    cases: list[tuple[History, Standing]]

    @property
    def row(self) -> Row:
        return self.cases[0][1].winner

    @property
    def unit(self) -> str:
        return "TFLOP/s" if self.row.flops else "GB/s"

    @property
    def rival_names(self) -> list[str]:
        rivals = (rival for _, standing in self.cases for rival in standing.rivals if rival.time_if_right)
        return list(dict.fromkeys(rival.variant for rival in rivals))

    def single_config(self) -> tuple[Config, list[tuple[Standing, float]]] | None:
        """Of the configs that were timed on the most shapes, this one loses least on its worst shape.
        It comes with its time beside each of those shapes' winners. A config that failed on any shape is out."""
        timings: dict[Config, list[tuple[Standing, float]]] = defaultdict(list)
        for history, standing in self.cases:
            times_us = {trial.row.config: trial.time_us for trial in history.timed}
            for config, time_us in (times_us | {row.config: row.time_us for row in standing.finalists}).items():
                timings[config].append((standing, max(time_us or 0, standing.time_us)))
        failed = {row.config for history, _ in self.cases for group in history.failures for row in group.rows}
        failed |= {standing.winner.config for _, standing in self.cases if standing.winner.extras.get("fails_at")}
        shared = [each for each in timings.items() if len(each[1]) > 1 and each[0] not in failed]
        return min(shared, key=lambda each: (-len(each[1]), max(t / s.time_us for s, t in each[1])), default=None)

    def chart(self, series: Mapping[str, int]) -> Canvas:
        """The rivals take the series after the variants', and the single config the one after those."""
        standings = [standing for _, standing in self.cases]
        curves = [
            [
                (each, row.time_us, name)
                for each in standings
                for row in each.rivals
                if row.variant == name and row.is_right
            ]
            for name in self.rival_names
        ]
        if single := self.single_config():
            curves.append([(each, time_us, str(single[0])) for each, time_us in single[1]])
        timings = [[(each, time_us, label) for each, time_us, label in curve if time_us] for curve in curves]
        floor = [_point(each, each.floor_us) for each in standings if each.floor_us]
        winners = [_point(each, each.time_us) for each in standings]
        others = [[_point(each, time_us) for each, time_us, _ in curve] for curve in timings]
        top = max(speed for points in [floor, winners, *others] for _, speed in points)
        sizes = log_axis(winners[0][0], winners[-1][0], lambda x: round_amount(x, "FLOP" if self.row.flops else "B"), 5)
        canvas = Canvas(sizes, linear_axis(0, top, whole=False))

        def link(standing: Standing, time_us: float, label: str) -> Subject:
            figures = f"{duration(time_us)}, {rate(_point(standing, time_us)[1])} {self.unit}"
            figures += f", {percent(standing.floor_us / time_us)} of the floor's speed" if standing.floor_us else ""
            return standing.winner.case_key, [figures, label, case_details(standing.winner)]

        if floor:
            canvas.add_line(floor, "floor")
        for number, (points, curve) in enumerate(zip(others, timings, strict=True), len(series)):
            canvas.add_curve(points, number, [link(*each) for each in curve])
        canvas.add_line(winners)
        for each, point in zip(standings, winners, strict=True):
            canvas.add_dots([point], series[each.winner.variant], [link(each, each.time_us, str(each.winner.config))])
        return canvas


def losses(timings: list[tuple[Standing, float]]) -> tuple[float, Standing, float]:
    """Gives the geometric mean of a config's times over the winners', then its worst case and its time there."""
    mean = statistics.geometric_mean(time_us / standing.time_us for standing, time_us in timings)
    return mean, *max(timings, key=lambda each: each[1] / each[0].time_us)


def scalings(histories: list[History]) -> list[Scaling]:
    groups = defaultdict(list)
    for history in histories:
        row, standing = history.latest, history.standing
        if standing and _work(standing) and row.device_kind is not DeviceKind.EMULATOR:
            groups[row.problem, row.dtype, row.options, row.cache_mode, row.goal].append((history, standing))
    return [Scaling(sorted(cases, key=lambda case: _work(case[1]))) for cases in groups.values() if len(cases) > 1]


def _work(standing: Standing) -> float:
    return standing.winner.flops or standing.winner.bytes_moved or 0


def _point(standing: Standing, time_us: float) -> tuple[float, float]:
    return _work(standing), _work(standing) / time_us / (1e6 if standing.winner.flops else 1e3)
