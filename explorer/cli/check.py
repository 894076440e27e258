import json
import textwrap
from collections import Counter, defaultdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from explorer.cli import options as shared
from explorer.cli.tables import case_record, config_record, print_table

if TYPE_CHECKING:
    from explorer.sweeps.checking import CheckResult


def check(
    problem: shared.Problem,
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    variant: shared.Variants = None,
    param: shared.Params = None,
    configs: Annotated[int, Option(help="Configs of each variant to check on each case.")] = 3,
    device: Annotated[
        str | None, Option(metavar="NAME", help="cuda:N or cpu.  [default: cuda:0, or cpu with no GPU]")
    ] = None,
    sanitize: Annotated[
        bool, Option("--sanitize", help="Under compute-sanitizer, or AddressSanitizer on cpu.")
    ] = False,
    seed: shared.Seed = 0,
    timeout: shared.Timeout = "60s",
    as_json: shared.Json = False,
) -> None:
    """Check a few configs of each variant against the reference, on small and awkward shapes."""
    from explorer.sweeps import checking

    results = checking.check(
        problem,
        shape,
        dtypes=shared.split_commas(dtype),
        options=shared.assignments("--option", option),
        variants=shared.split_commas(variant),
        params=shared.assignments("--param", param),
        configs=configs,
        device=device,
        sanitize=sanitize,
        seed=seed,
        timeout=timeout,
    )
    if as_json:
        print(json.dumps([_as_json(each) for each in results], indent=2))
    else:
        _print(results)
    # What the emulator cannot run is no failure, but a check in which nothing ran is no success.
    if not ((ran := _rightness(results)) and all(ran)):
        raise Exit(1)


def _rightness(results: list["CheckResult"]) -> list[bool]:
    """Whether each was right, of those that the emulator did not leave to a GPU."""
    return [each.outcome.status.is_right for each in results if each.outcome.status != "not_emulated"]


def _as_json(checked: "CheckResult") -> dict[str, object]:
    outcome = {"status": checked.outcome.status, "message": checked.outcome.message}
    outcome |= {"checked_against": checked.checked_against} if checked.checked_against else {}
    return case_record(checked.case) | config_record(checked.config) | outcome


def _print(results: list["CheckResult"]) -> None:
    from explorer.model.trial import cause_of, weaker_check

    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    failures: dict[tuple[str, str], list[CheckResult]] = defaultdict(list)
    for each in results:
        counts[str(each.case), each.config.variant][each.outcome.status] += 1
        if not each.outcome.status.is_right:
            failures[each.outcome.status, cause_of(each.outcome.message)].append(each)
    verdicts = [(*key, ", ".join(f"{n} {status}" for status, n in count.items())) for key, count in counts.items()]
    print_table(["case", "variant", "configs"], verdicts)
    for (status, _), (first, *others) in failures.items():
        print(f"\n{status}: {first.config} on {first.case}" + (f", and {len(others)} more like it" if others else ""))
        print(textwrap.indent(first.outcome.message, "  "))
    ran = _rightness(results)
    totals = [f"{sum(ran)} of {len(ran)} right"] * bool(ran)
    if len(ran) < len(results):
        totals.append(f"{len(results) - len(ran)} compiled for the GPU, and not run: check that on a GPU")
    print("\n" + "; ".join(totals))
    if against := results[0].checked_against:
        print(weaker_check(against))
