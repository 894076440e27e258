"""Charts the speed of cases that count FLOPs against their FLOPs a byte, under the most that the GPU allows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from explorer.report.canvas import Canvas, log_axis
from explorer.report.phrases import case_details, percent
from explorer.results.schema import Row
from explorer.results.standing import Standing
from explorer.units import rate

_AROUND_RIDGE = 4  # The chart reaches this far to each side of the corner, so that both roofs show.


@dataclass(frozen=True)
class Roofline:
    """The cases share a device and a dtype, and so a peak."""

    standings: list[Standing]
    peak_teraflops: float

    @property
    def terabytes_per_s(self) -> float:
        """This is the fastest plain read or copy of these cases."""
        reads = (each.read for each in self.standings if each.read)
        return max((row.bytes_moved or 0) / row.time_us / 1e6 for row in reads if row.time_us)

    @property
    def ridge(self) -> float:
        """A call with more FLOPs a byte than this is bound by its arithmetic."""
        return self.peak_teraflops / self.terabytes_per_s

    def chart(self, series: Mapping[str, int]) -> Canvas:
        """The fastest rivals take the series after the variants'."""
        dots = [(each, each.fastest_rival, len(series)) for each in self.standings if each.fastest_rival]
        dots += [(each, each.winner, series[each.winner.variant]) for each in self.standings]
        points = [_point(standing, row) for standing, row, _ in dots]
        xs = [self.ridge / _AROUND_RIDGE, self.ridge * _AROUND_RIDGE, *(x for x, _ in points)]
        roof = [(min(xs), min(xs) * self.terabytes_per_s), *((x, self.peak_teraflops) for x in (self.ridge, max(xs)))]
        ys = [y for _, y in roof + points]
        canvas = Canvas(*(log_axis(min(each), max(each), "{:,g}".format, 6) for each in (xs, ys)))
        canvas.add_line(roof, "floor")
        for (standing, row, number), (x, y) in zip(dots, points, strict=True):
            share = percent(y / min(self.peak_teraflops, x * self.terabytes_per_s))
            figures = f"{rate(y)} TFLOP/s at {rate(x)} FLOPs a byte, {share} of the roof"
            label = str(row.config) if row is standing.winner else row.variant
            canvas.add_dots([(x, y)], number, [(row.case_key, [figures, label, case_details(row)])])
        return canvas


def rooflines(standings: Iterable[Standing]) -> list[Roofline]:
    groups = defaultdict(list)
    for each in standings:
        if each.winner.flops and each.winner.bytes_moved and each.memory_floor_us and (peak := each.peak_teraflops):
            groups[each.winner.dtype, each.winner.cache_mode, peak].append(each)
    return [Roofline(cases, peak) for (*_, peak), cases in groups.items()]


def _point(standing: Standing, row: Row) -> tuple[float, float]:
    flops = standing.winner.flops or 0
    return flops / (row.bytes_moved or standing.winner.bytes_moved or 1), flops / (row.time_us or 1) / 1e6
