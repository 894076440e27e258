"""The commands that run a user's script in this process, as `python` would."""

import atexit
import runpy
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.errors import InputError

# Every word after the script's name is the script's own.
PASSING_ARGUMENTS = {"allow_interspersed_args": False}
Script = Annotated[str, Argument(metavar="SCRIPT", help="A Python file, or with -m a module.")]
ScriptArguments = Annotated[list[str] | None, Argument(metavar="[ARGS]...", help="The script's own arguments.")]
IsModule = Annotated[bool, Option("-m", help="Run a module, as python -m does.")]


def trace(
    script: Script,
    arguments: ScriptArguments = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The plan to write.")] = Path("plan.toml"),
    is_module: IsModule = False,
) -> None:
    """Run a script, and write a plan of the cases that it spends its GPU time on."""
    _require_script(script, is_module)
    from explorer.acceleration.tracing import trace

    with trace(output):
        _execute(script, arguments or [], is_module)


def run(script: Script, arguments: ScriptArguments = None, is_module: IsModule = False) -> None:
    """Run a script with your winners in place of torch's kernels, where they were measured faster."""
    _require_script(script, is_module)
    from explorer.acceleration.replacing import accelerate

    atexit.register(print, accelerate(), file=sys.stderr)  # The script's threads may outlive its last line.
    _execute(script, arguments or [], is_module)


def _require_script(script: str, is_module: bool) -> None:
    if not (is_module or Path(script).exists()):
        raise InputError(f"there is no script at {script}")


def _execute(script: str, arguments: list[str], is_module: bool) -> None:
    sys.argv = [script, *arguments]
    sys.path.insert(0, str(Path.cwd() if is_module else Path(script).resolve().parent))
    try:
        if is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")
    except Exception as error:  # It is the script's, and must not read as one of explorer's.
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals["__name__"] in (__name__, runpy.__name__):
            frames = frames.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        raise SystemExit(1) from None
