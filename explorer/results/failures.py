"""What has gone wrong with each variant's source, which limits the configs that other shapes may be given."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict

from explorer.model.case import shape_text
from explorer.model.config import Config, Value
from explorer.model.trial import Phase, Status

if TYPE_CHECKING:
    from explorer.results.schema import Row

UNSAFE = (Status.WRONG, Status.CRASHED)


class Failures(BaseModel):
    """The failures of one version of a variant's source, at every shape."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    problem: str
    definition: str = ""
    variant: str
    source_digest: str = ""
    passed: bool = True  # Some config was right at some shape.
    superseded: bool = False  # A later version has passed.
    wrong: list[dict[str, Value]] = []
    fails_at: str = ""  # A winner was wrong at a shape that the plan calls legal, and this says where and how.

    @cached_property
    def _listed(self) -> set[Config]:
        return {Config(self.variant, params) for params in self.wrong}

    def lists(self, config: Config) -> bool:
        return config in self._listed

    def add(self, config: Config) -> None:
        if config.variant == self.variant and not self.lists(config):
            self._listed.add(config)
            self.wrong.append(dict(config.params))

    def outdates(self, config: Config, digest: str) -> bool:
        """Whether a winner is of an earlier source, and this one failed with that config or with every config."""
        is_earlier = config.variant == self.variant and digest != self.source_digest and not self.superseded
        return is_earlier and (not self.passed or self.lists(config))

    def objection(self, config: Config, digest: str | None = None) -> str:
        """Why a config must not run at an unswept shape. `digest` names the source that it won with, if it did."""
        is_own, has_won_here = config.variant == self.variant, digest == self.source_digest
        if self.superseded and not has_won_here:
            return ""
        if self.lists(config):
            return self.fails_at or f"{config} was wrong at a swept shape"
        if digest is None:  # Variants tend to share their assumptions, and no default was tried on awkward shapes.
            return self.fails_at or "no config was right" * (is_own and not self.passed and bool(self.wrong))
        return self.fails_at * (is_own and not has_won_here)


def failures_after(cases: Iterable[Sequence["Row"]], before: Iterable[Failures] = ()) -> list[Failures]:
    """Each of `cases` holds the rows of one case in one sweep, and the oldest comes first."""
    found = {(each.problem, each.definition, each.variant, each.source_digest): each for each in before}
    for rows in cases:
        problem, definition = rows[0].problem, rows[0].definition
        winner = next((row for row in rows if row.is_right and row.extras.get("rank") == 0), None)
        # A reader of winners skips the right trials, so the winner's row names the sources that had one.
        passed = {winner.variant: winner.source_digest} | winner.extras.get("passed", {}) if winner else {}
        failed = [row for row in rows if row.status in (*UNSAFE, Status.COMPILE_ERROR) and row.phase != Phase.RIVAL]
        for variant, digest in ({row.variant: row.source_digest for row in failed} | passed).items():
            key = problem, definition, variant, digest
            found[key] = record = found.pop(key, None) or Failures(
                problem=problem, definition=definition, variant=variant, source_digest=digest, passed=False
            )
            record.passed |= variant in passed
            for row in (row for row in failed if row.status in UNSAFE):
                record.add(row.config)
            if winner and winner.variant == variant and (places := winner.extras.get("fails_at")):
                record.add(winner.config)
                record.fails_at = f"{winner.config} is wrong at {shape_text(places[0]['shape'])}: {places[0]['reason']}"
    have_passed = set()
    for key, record in reversed(found.items()):
        record.superseded = key[:3] in have_passed
        if record.passed:
            have_passed.add(key[:3])
    return list(found.values())
