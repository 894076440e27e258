"""The `explorer` command."""

import io
import sys
from typing import Annotated

import typer

from explorer import __version__
from explorer.cli import (
    best,
    check,
    compare,
    doctor,
    export,
    judge,
    listing,
    new,
    profile,
    replay,
    report,
    scripts,
    sweep,
    tune_file,
    watch,
)
from explorer.errors import ExplorerError, machine_error

app = typer.Typer(
    help="An autotuner for CUDA kernels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
app.command("list", short_help="Show the built-in problems, or one in detail.")(listing.list_problems)
app.command(short_help="Write a small working problem to make your own.")(new.new)
app.command(short_help="Check a few configs against the reference.")(check.check)
app.command()(sweep.sweep)
app.command("tune-file", short_help="Tune the marked constants of a load_inline file.")(tune_file.tune_file)
app.command(short_help="Check and time a KernelBench or GPU MODE file.")(judge.judge)
app.command(short_help="Tune again on every save.")(watch.watch)
app.command(short_help="Write a plan of the cases that a script runs.", context_settings=scripts.PASSING_ARGUMENTS)(
    scripts.trace
)
app.command(short_help="Run a script with your winners in place.", context_settings=scripts.PASSING_ARGUMENTS)(
    scripts.run
)
app.command()(best.best)
app.command()(report.report)
app.command(short_help="Run a winner under Nsight Compute.")(profile.profile)
app.command()(compare.compare)
app.command()(export.export)
app.command()(replay.replay)
app.command()(doctor.doctor)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"explorer {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # An ASCII locale has no µ.
    try:
        app(arguments, prog_name="explorer")
    except Exception as raised:
        if not (error := raised if isinstance(raised, ExplorerError) else machine_error(raised)):
            raise
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
