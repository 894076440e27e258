import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from explorer.cli import options as shared
from explorer.cli import tune_file as files
from explorer.errors import InputError

# After a save, this many are tried beside the last leaders. A file's versions are much slower to build than configs.
_MORE_CONFIGS, _MORE_VERSIONS = 8, 1


def watch(
    target: Annotated[str, Argument(metavar="PROBLEM|FILE", help="Your problem, or a KernelBench or GPU MODE file.")],
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    trials: Annotated[int | None, Option(help="Configs for each case and save.  [default: a few]")] = None,
    time: Annotated[str | None, Option(metavar="DURATION", help="Search time for each case and save.")] = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Try every legal config on every save.")] = False,
    variant: shared.Variants = None,
    param: shared.Params = None,
    against: Annotated[list[str] | None, Option(metavar="FILE", help="A file to race too. Repeatable.")] = None,
    reference: files.Reference = None,
    problem: files.Problem = None,
    seed: shared.Seed = 0,
    cache: Annotated[str, Option(metavar="cold|hot", help="Whether L2 is evicted before each sample.")] = "cold",
    load: shared.Load = None,
    objective: shared.Objective = None,
    device: Annotated[str | None, Option(metavar="NAME", help="cuda:N or cpu.  [default: cuda:0, or cpu]")] = None,
    timeout: shared.Timeout = "30s",
    results: shared.Results = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each verdict.")] = False,
) -> None:
    """Tune again on every save, and say faster, slower or too close to call. Ctrl-C ends it."""
    from explorer import api, tune_file, watching
    from explorer.backends.pyfile.python_files import neighbours
    from explorer.backends.pyfile.submission import Submission, is_submission
    from explorer.catalog import definition_path, find_problem
    from explorer.contest_files import FileRequest, reference_files
    from explorer.measure.device import DeviceSpec
    from explorer.model.hardware import DeviceKind
    from explorer.model.named_files import source_files
    from explorer.paths import results_folder
    from explorer.sweeps.request import Budget, parse_seconds

    is_file, budget = is_submission(Path(target)), Budget.of(trials, time, exhaustive)
    spec = DeviceSpec.parse(device, DeviceKind.EMULATOR, cache, timeout_s=parse_seconds("timeout", timeout))
    request = FileRequest(problem, reference, shape, shared.split_commas(dtype), shared.assignments("--option", option))
    for_problems = {"variant": variant, "param": param, "against": against, "load": load, "objective": objective}
    for flag, given in (for_problems if is_file else {"reference": reference, "problem": problem}).items():
        if given:
            raise InputError(f"--{flag} does not apply to a {'contest file' if is_file else 'problem'}")

    def watched_files() -> Iterator[Path]:
        if is_file:
            file = Submission.read(target)
            yield from (file.path, *neighbours(file.path, file.content), *reference_files(file, request))
        if name := problem if is_file else target:
            yield from source_files(path) if (path := definition_path(name)) else ()
            yield from (path for each in find_problem(name).variants.values() for path in each.files())
        yield from map(Path, against or [])

    def limit(leaders: list[Any], more: int) -> Budget:
        return Budget(len(leaders) + more) if leaders and not budget.is_given else budget

    def tune_marks(leaders: list[Any]) -> list[Any]:
        file, command = Submission.read(target), shlex.join(["explorer", "tune-file", target])
        tuned = tune_file.tune(
            *(file, request, limit(leaders, _MORE_VERSIONS), spec, seed, results_folder(results)),
            fresh=False,
            command=command,
            start_from=leaders,
            quiet=bool(leaders),
        )
        return [result.standing for result in tuned.results]

    def sweep(leaders: list[Any]) -> list[Any]:
        return api.sweep(
            target,
            shape,
            dtypes=request.dtypes,
            options=request.options,
            trials=limit(leaders, _MORE_CONFIGS).trials,
            time=time,
            exhaustive=exhaustive,
            variants=shared.split_commas(variant),
            params=shared.assignments("--param", param),
            start_from=leaders,
            seed=seed,
            cache=cache,
            load=load,
            objective=objective,
            device=device or spec.kind,
            against=against,
            timeout=timeout,
            results=results,
            report=False,
            quiet=bool(leaders),
        )

    out = sys.stdout
    with redirect_stdout(sys.stderr):
        for update in watching.watch(tune_marks if is_file else sweep, watched_files):
            print(json.dumps(update.as_dict()) if as_json else update, file=out, flush=True)
