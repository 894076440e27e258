import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.cli import options as shared
from explorer.cli.output import refuse_to_overwrite_sources
from explorer.errors import InputError

Reference = Annotated[
    Path | None,
    Option("--reference", metavar="FILE", help="A KernelBench problem or a GPU MODE task.  [default: the file's own]"),
]
Problem = Annotated[str | None, Option("--problem", metavar="PROBLEM", help="Check against this problem instead.")]
Device = Annotated[str | None, Option("--device", metavar="NAME", help="cuda:N, or cpu for a file with no CUDA.")]


def tune_file(
    file: Annotated[Path, Argument(metavar="FILE", help="A load_inline file with comments like // tune: 128, 256.")],
    reference: Reference = None,
    problem: Problem = None,
    shape: shared.Shapes = None,
    dtype: shared.Dtypes = None,
    option: shared.Options = None,
    output: Annotated[Path | None, Option("--output", "-o", help="[default: FILE_tuned.py, beside it]")] = None,
    trials: Annotated[int | None, Option(help="Versions for each case.  [default: 48 at most]")] = None,
    time: Annotated[str | None, Option(metavar="DURATION", help="Search time for each case, such as 5m.")] = None,
    exhaustive: Annotated[bool, Option("--exhaustive", help="Try every combination.")] = False,
    seed: shared.Seed = 0,
    device: Device = None,
    timeout: shared.Timeout = "30s",
    fresh: Annotated[bool, Option("--fresh", help="Measure again what is already stored.")] = False,
    results: shared.Results = None,
) -> None:
    """Tune the marked constants of a file, and write a copy with the best values."""
    from explorer import tune_file as tuning
    from explorer.backends.pyfile.marks import MarkedFile
    from explorer.backends.pyfile.submission import Submission
    from explorer.contest_files import FileRequest
    from explorer.measure.device import DeviceSpec
    from explorer.model.hardware import DeviceKind
    from explorer.paths import results_folder, write_file
    from explorer.sweeps.request import Budget, parse_seconds

    submission = Submission.read(file)
    if not MarkedFile(submission.path, submission.content).params:
        raise InputError(f"{file} marks no constant: end its line with a comment such as  // tune: 128, 256, 512")
    output = output or file.with_stem(f"{file.stem}_tuned")
    if output.exists() and (output.is_dir() or output.samefile(submission.path)):
        raise InputError(f"{output} is {'a folder' if output.is_dir() else 'the file itself'}: name the copy with -o")
    if reference and output.exists() and reference.exists() and output.samefile(reference):
        raise InputError(f"{output} is the reference: name the copy with -o")
    refuse_to_overwrite_sources(output, problem, results, also=file)
    flags = {"--problem": [problem] if problem else [], "--shape": shape, "--dtype": dtype, "--option": option}
    flags["--reference"] = [str(reference)] if reference else []
    words = [word for flag, values in flags.items() for value in values or [] for word in (flag, value)]
    with shared.resumable():
        tuned = tuning.tune(
            submission,
            FileRequest(problem, reference, shape, shared.split_commas(dtype), shared.assignments("--option", option)),
            Budget.of(trials, time, exhaustive),
            DeviceSpec.parse(device, DeviceKind.EMULATOR, timeout_s=parse_seconds("timeout", timeout)),
            seed,
            results_folder(results),
            fresh,
            shlex.join(["explorer", "tune-file", str(file), *words]),
        )
    values = ", ".join(f"{name}={value}" for name, value in tuned.config.params.items())
    print(f"the best values are {values}" + (", as the file had them" if tuned.content == submission.content else ""))
    write_file(output, tuned.content)
    print(f"wrote {output}")
