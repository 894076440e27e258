"""Where a case's next configs come from."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Protocol

from explorer.errors import InputError
from explorer.measure.device import Device
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.space import NEAREST_LOOKED_AT, Space
from explorer.sweeps.request import Job

MOST_TO_LIST = 10_000_000


class Proposals(Protocol):
    def recall(self, config: Config, time_us: float | None) -> None: ...

    def ask(self, count: int) -> list[Config]: ...

    def tell(self, config: Config, time_us: float | None) -> None: ...


class EveryConfig:
    """The proposals of an exhaustive sweep. The defaults go first, so that slow configs are dropped early."""

    def __init__(self, space: Space) -> None:
        if (len(space.recorded) or space.size) > MOST_TO_LIST:
            raise InputError(
                f"{space.size:,} combinations are too many for an exhaustive sweep: give --trials or --time"
            )
        self._waiting = dict.fromkeys(
            [*filter(space.is_legal, filter(space.spans, space.defaults)), *space.legal_configs()]
        )
        self.size = len(self._waiting)

    def recall(self, config: Config, time_us: float | None) -> None:
        self._waiting.pop(config, None)

    def ask(self, count: int) -> list[Config]:
        asked = list(islice(self._waiting, count))
        for config in asked:
            del self._waiting[config]
        return asked

    def tell(self, config: Config, time_us: float | None) -> None:
        pass


def give_head_start(job: Job, device: Device) -> None:
    """Compiling sets the pace of an exhaustive sweep, so it need not wait for the stored trials to be read."""
    if job.budget.exhaustive:
        space = job.narrowing.apply(device.set_up(job.problem, job.case).space)
        if (len(space.recorded) or space.size) <= MOST_TO_LIST:
            device.compile_ahead(job.problem, job.case, space.legal_configs())


def ruled_out(space: Space, looked_at: int = 2_000) -> Counter[str]:
    """How many combinations each constraint rules out, among the first few of each variant."""
    configs: Iterable[Config] = (c for name in space.variants for c in islice(space.combinations(name), looked_at))
    return Counter(filter(None, map(space.why_illegal, configs)))


def nothing_legal(case: Case, space: Space, looked_at: int = NEAREST_LOOKED_AT) -> InputError:
    reasons = "".join(f"\n  {reason}" for reason, _ in ruled_out(space).most_common(5))
    if space.recorded or space.size <= looked_at:
        return InputError(f"no config is legal for {case}:{reasons}")
    return InputError(
        f"gave up looking for a legal config for {case} among {space.size:,} combinations:{reasons}\n"
        "If there is one, make it the variant's `default`, or narrow the search with --param."
    )
