import sys
from contextlib import nullcontext, redirect_stdout
from typing import Annotated

from typer import Argument, Option

from explorer.cli import options as shared


def sweep(
    problem: Annotated[str, Argument(metavar="PROBLEM", help="A built-in name, your problem's file or a TOML plan.")],
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    trials: Annotated[int | None, Option(help="Configs for each case, those of earlier runs included.")] = None,
    time: Annotated[str | None, Option(metavar="DURATION", help="Search time for each case, such as 30s.")] = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Try every legal config.")] = False,
    variant: shared.Variants = None,
    param: shared.Params = None,
    seed: shared.Seed = 0,
    sampler: Annotated[str, Option(metavar="NAME", help="default, tpe or random.")] = "default",
    cache: Annotated[str, Option(metavar="cold|hot", help="Whether L2 is evicted before each sample.")] = "cold",
    load: shared.Load = None,
    objective: shared.Objective = None,
    device: Annotated[
        str | None, Option(metavar="NAME", help="cuda:N, all, cpu or replay.  [default: cuda:0, or replay with no GPU]")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the cases on this Dask cluster, such as tcp://head:8786.")
    ] = None,
    against: Annotated[
        list[str] | None, Option(metavar="FILE", help="A KernelBench or GPU MODE file to race too. Repeatable.")
    ] = None,
    timeout: shared.Timeout = "10s",
    fresh: Annotated[bool, Option("--fresh", help="Measure again what is already stored.")] = False,
    within: Annotated[
        str | None, Option(metavar="PERCENT", help="Also find the fewest configs that stay this near every best.")
    ] = None,
    no_report: shared.NoReport = False,
    results: shared.Results = None,
    as_json: shared.Json = False,
) -> None:
    """Find the fastest config for each case."""
    from explorer import api

    with shared.resumable(), redirect_stdout(sys.stderr) if as_json else nullcontext():
        standings = api.sweep(
            problem,
            shape,
            dtypes=shared.split_commas(dtype),
            options=shared.assignments("--option", option),
            trials=trials,
            time=time,
            exhaustive=exhaustive,
            variants=shared.split_commas(variant),
            params=shared.assignments("--param", param),
            seed=seed,
            sampler=sampler,
            cache=cache,
            load=load,
            objective=objective,
            device=device,
            scheduler=scheduler,
            against=against,
            timeout=timeout,
            fresh=fresh,
            within=within,
            results=results,
            report=not no_report,
        )
    if as_json:
        from explorer.paths import results_folder
        from explorer.results.index import Best, configs_json
        from explorer.results.standing import deciding_rows, failures_in

        print(configs_json(map(Best.of, standings), failures_in(deciding_rows(results_folder(results)))), end="")
