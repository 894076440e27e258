"""The overview sums up the cases of a page."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from explorer.report.findings import origin
from explorer.report.phrases import case_details, code, device_name, listed, settings, times
from explorer.results.history import History
from explorer.results.schema import Row
from explorer.results.standing import Standing
from explorer.units import duration


@dataclass(frozen=True)
class Overview:
    """The cases of one family on one device share variants and rivals, so their ratios may be averaged."""

    histories: list[History]

    @property
    def device(self) -> str:
        return self.histories[0].latest.device

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(history.latest.problem for history in self.histories))

    @property
    def title(self) -> str:
        return self.problems[0] if len(self.problems) == 1 else family_of(self.histories[0].latest)

    @cached_property
    def shared_settings(self) -> list[str]:
        """The page says once the dtype and options that all the cases have."""
        rows = [history.latest for history in self.histories]
        return [word for word in settings(rows[0]) if all(word in settings(row) for row in rows)] if rows[1:] else []

    @cached_property
    def standings(self) -> list[Standing]:
        return [history.standing for history in self.histories if history.standing]

    @cached_property
    def rival_names(self) -> list[str]:
        return list(dict.fromkeys(rival.variant for standing in self.standings for rival in standing.rivals))

    @cached_property
    def variants(self) -> list[str]:
        return sorted({variant for history in self.histories for variant in history.by_variant})

    @property
    def over_rivals(self) -> list[float]:
        return [
            ratio for each in self.standings if each.fastest_rival and (ratio := each.speedup_over(each.fastest_rival))
        ]

    @property
    def over_defaults(self) -> list[float]:
        return [ratio for each in self.standings if each.default and (ratio := each.speedup_over(each.default))]

    @property
    def shares_of_floor(self) -> list[float]:
        return [share for each in self.standings if (share := each.share_of_read_speed)]

    @property
    def winners(self) -> Markup | None:
        wins = Counter(standing.winner.variant for standing in self.standings)
        if len(self.standings) < 2:
            return None
        if len(wins) == 1:
            return Markup("{} won every time.").format(code(*wins))
        shares = [Markup("{} won {}").format(code(variant), count) for variant, count in wins.most_common()]
        return Markup("No one design wins everywhere: {}.").format(listed(shares))

    def markdown(self) -> str:
        header = ["case", "winner", "time", *(f"vs {name}" for name in self.rival_names), "vs default", "of floor"]
        lines = [header, *map(list, map(self._markdown_cells, self.histories))]
        table = [f"| {' | '.join(map(_plain_markdown, line))} |" for line in lines]
        table.insert(1, "| --- | --- |" + " ---: |" * (len(header) - 2))
        caption = _plain_markdown(f"{device_name(self.device)}. {origin(self.device)}".strip())
        return "\n".join([*table, "", caption, ""])

    def _markdown_cells(self, history: History) -> Iterator[str]:
        yield f"{history.latest.problem} {case_details(history.latest)}"
        standing = history.standing
        if standing is None:
            yield "no winner"
            return
        yield str(standing.winner.config)
        yield duration(standing.time_us)
        rivals = {rival.variant: rival for rival in standing.rivals}
        for other in [*map(rivals.get, self.rival_names), standing.default]:
            if other and not other.is_right:
                yield other.status.replace("_", " ")
            else:
                yield times(ratio) if other and (ratio := standing.speedup_over(other)) else ""
        yield f"{standing.share_of_read_speed:.0%}" if standing.share_of_read_speed else ""


def overviews(histories: list[History]) -> list[Overview]:
    groups = defaultdict(list)
    for history in histories:
        groups[history.latest.device, family_of(history.latest)].append(history)
    return [Overview(group) for group in groups.values()]


def family_of(row: Row) -> str:
    return row.family.partition("/")[0] or row.problem


def _plain_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
