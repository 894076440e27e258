"""The overview sums up the cases of a page."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from markupsafe import Markup

from explorer.report.phrases import code, listed, settings
from explorer.report.scaling import Scaling, scalings
from explorer.results.history import History
from explorer.results.schema import Row
from explorer.results.standing import Standing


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
    def over_rivals(self) -> list[tuple[float, Row]]:
        return self._ranked(lambda each: each.speedup_over(each.fastest_rival) if each.fastest_rival else None)

    @property
    def over_defaults(self) -> list[tuple[float, Row]]:
        return self._ranked(lambda each: each.speedup_over(each.default) if each.default else None)

    @property
    def shares_of_floor(self) -> list[tuple[float, Row]]:
        return self._ranked(lambda each: each.share_of_floor)

    @property
    def scalings(self) -> list[Scaling]:
        return scalings(self.histories)

    @property
    def winners(self) -> Markup | None:
        wins = Counter(standing.winner.variant for standing in self.standings)
        if len(self.standings) < 2:
            return None
        if len(wins) == 1:
            return Markup("{} won every time.").format(code(*wins))
        shares = [Markup("{} won {}").format(code(variant), count) for variant, count in wins.most_common()]
        return Markup("No one design wins everywhere: {}.").format(listed(shares))

    def _ranked(self, figure: Callable[[Standing], float | None]) -> list[tuple[float, Row]]:
        """Gives each case's figure with its winner, the best first."""
        figures = [(value, each.winner) for each in self.standings if (value := figure(each))]
        return sorted(figures, key=lambda pair: -pair[0])


def overviews(histories: list[History]) -> list[Overview]:
    groups = defaultdict(list)
    for history in histories:
        groups[history.latest.device, family_of(history.latest)].append(history)
    return [Overview(group) for group in groups.values()]


def family_of(row: Row) -> str:
    return row.family.partition("/")[0] or row.problem
