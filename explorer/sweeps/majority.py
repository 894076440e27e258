"""For `reference="majority"`: finds a config with whose results most of the others agree."""

import random
import time
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import islice

from explorer.errors import ExplorerError, InputError
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.problem import NoMajority
from explorer.model.space import Space
from explorer.model.trial import Outcome, differing_output
from explorer.results.schema import Row

_MOST_FAILURES, _FAILING_SECONDS = 64, 25  # A stand-in that cannot load costs little, and one that hangs much.
_MOST_VOTES = 4
_CANDIDATES = 1000

Verdicts = Mapping[Config, Outcome | Row]


def elect(case: Case, space: Space, first: Config | None, sweep_against: Callable[[Config], Verdicts]) -> None:
    """Sweeps against one stand-in after another, and returns after the sweep in which most configs agreed."""
    others = list(islice(space.legal_configs(), _CANDIDATES))
    random.Random(0).shuffle(others)  # Neighbours tend to share a fault.
    waiting, failures, lost_votes = [*filter(None, [first]), *others], list[ExplorerError](), list[dict[Config, str]]()
    lost_s = 0.0
    while waiting and len(failures) < _MOST_FAILURES and lost_s < _FAILING_SECONDS and len(lost_votes) < _MOST_VOTES:
        stand_in, began = waiting[0], time.monotonic()
        waiting = [each for each in waiting if each != stand_in]
        try:
            verdicts = sweep_against(stand_in)
        except InputError:  # Another stand-in would meet the same fault.
            raise
        except ExplorerError as error:
            failures.append(error)
            lost_s += time.monotonic() - began
            continue
        agreeing = [config for config, each in verdicts.items() if each.status.is_right]
        dissent = {config: each.message for config, each in verdicts.items() if differing_output(each.message)}
        if len(agreeing) > len(dissent) or not dissent:
            return
        lost_votes.append(dissent)
        # Configs that agree with each other mostly fail with the same message.
        blocs, outvoted = Counter(dissent.values()), [each for each in dissent if all(each in v for v in lost_votes)]
        waiting = sorted(outvoted, key=lambda config: -blocs[dissent[config]])
    if not lost_votes:
        raise failures[0]
    outputs = sorted({differing_output(message) for vote in lost_votes for message in vote.values()})
    config, message = next(iter(lost_votes[0].items()))
    raise NoMajority(f"{case}: no majority of configs agrees on {', '.join(outputs)}. For {config}, {message}", outputs)
