import json
import statistics
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.cli import options as shared
from explorer.cli.tables import print_table
from explorer.errors import InputError, match_name

MOST_SEEDS = 10_000


def replay(
    file: Annotated[Path, Argument(help="Our Parquet (a file or a folder), a Kernel Tuner cache or T4 results.")],
    trials: Annotated[str, Option(metavar="N,N", help="Report after these numbers of configs.")] = "50,100,200",
    seeds: Annotated[int, Option(min=1, max=MOST_SEEDS, help="How many searches to run.")] = 20,
    seed: Annotated[int, Option(min=0, help="The first search's seed.")] = 0,
    sampler: Annotated[str, Option(metavar="NAME", help="default, tpe or random.")] = "default",
    pending: Annotated[int, Option(min=1, help="Configs under way at a time, whose results are not yet known.")] = 1,
    case: Annotated[int | None, Option(min=1, help="Which of the cases in a results folder.")] = None,
    as_json: shared.Json = False,
) -> None:
    """Run a sampler against a recorded space, with no GPU."""
    from explorer.search import replay as replaying
    from explorer.search.recorded_times import ONLY_VARIANT, read_times
    from explorer.search.samplers import SAMPLERS

    budgets, sampler = _budgets(trials), match_name("sampler", sampler, SAMPLERS)
    times = read_times(file, case)
    seed_range = range(seed, seed + seeds)
    runs = replaying.replay(times, budgets[-1], seed_range, sampler, pending)
    fractions = {budget: replaying.fractions_of_optimum(times, runs, budget) for budget in budgets}
    if as_json:
        named = ({} if c.variant == ONLY_VARIANT else {"variant": c.variant} for c in times)
        shown = {config: name | dict(config.params) for config, name in zip(times, named, strict=True)}
        document = {
            "format": 1,
            "fraction_of_optimum": {budget: statistics.fmean(each) for budget, each in fractions.items()},
            "runs": [{"seed": seed + n, "visited": [shown[config] for config in run]} for n, run in enumerate(runs)],
        }
        print(json.dumps(document))
        return
    failed = sum(time is None for time in times.values())
    print(f"{file}: {len(times):,} configs, {failed:,} of them failed; the {sampler} sampler, {seeds} seeds")
    rows = [
        (budget, f"{statistics.fmean(each):.3f}", f"{min(each):.3f}", f"{sum(f >= 1 / 1.02 for f in each)} of {seeds}")
        for budget, each in fractions.items()
    ]
    print_table(["configs", "fraction of optimum", "worst seed", "within 2%"], rows)


def _budgets(text: str) -> list[int]:
    try:
        budgets = sorted({int(word) for word in text.split(",")})
    except ValueError:
        budgets = [0]
    if budgets[0] < 1:
        raise InputError(f"--trials takes whole numbers from 1 up, as in 50,100,200, not {text!r}")
    return budgets
