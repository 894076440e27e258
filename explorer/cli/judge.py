import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from explorer.cli import options as shared
from explorer.cli import tune_file as files


def judge(
    file: Annotated[Path, Argument(metavar="FILE", help="A KernelBench solution or a GPU MODE submission.")],
    reference: files.Reference = None,
    problem: files.Problem = None,
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    compile: Annotated[bool, Option("--compile", help="Race torch.compile too.")] = False,
    seed: Annotated[int, Option(help="Seeds the inputs.")] = 0,
    device: files.Device = None,
    timeout: shared.Timeout = "30s",
    as_json: shared.Json = False,
) -> None:
    """Say whether a file is right by its contest's rules, and how fast it is. Exits 1 if it is not right."""
    from explorer import judging

    with redirect_stdout(sys.stderr):  # The reference may print.
        judgement = judging.judge(
            file,
            reference,
            problem=problem,
            shapes=shape,
            dtypes=shared.split_commas(dtype),
            options=shared.assignments("--option", option),
            compile=compile,
            seed=seed,
            device=device,
            timeout=timeout,
        )
    print(json.dumps(judgement.as_dict()) if as_json else judgement)
    if not judgement:
        raise Exit(1)
