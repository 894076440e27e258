"""The commands that run a user's script in this process, as `python` would."""

import atexit
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated

from typer import Argument, Option

from explorer.errors import InputError
from explorer.paths import read_file

# Every word after the script's name is the script's own.
PASSING_ARGUMENTS = {"allow_interspersed_args": False}
Script = Annotated[str, Argument(metavar="SCRIPT", help="A Python file, or with -m a module.")]
ScriptArguments = Annotated[list[str] | None, Argument(metavar="ARGS", help="The script's own arguments.")]
IsModule = Annotated[bool, Option("-m", help="Run a module, as python -m does.")]


def trace(
    script: Script,
    arguments: ScriptArguments = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The plan to write.")] = Path("plan.toml"),
    is_module: IsModule = False,
) -> None:
    """Run a script, and write a plan of the cases that it spends its GPU time on."""
    execute = _script(script, arguments or [], is_module)
    from explorer.acceleration.tracing import trace

    with trace(output):
        execute()


def run(script: Script, arguments: ScriptArguments = None, is_module: IsModule = False) -> None:
    """Run a script with your winners in place of torch's kernels, where they were measured faster."""
    execute = _script(script, arguments or [], is_module)
    from explorer.acceleration.replacing import accelerate

    atexit.register(print, accelerate(), file=sys.stderr)  # The script's threads may outlive its last line.
    execute()


def _script(name: str, arguments: list[str], is_module: bool) -> Callable[[], None]:
    """Finds it now, and gives the function that runs it. runpy would put `__main__` back at the last line, and the
    script's threads and exit handlers could then no longer pickle its classes."""
    main = ModuleType("__main__")
    sys.path.insert(0, str(Path.cwd() if is_module else Path(name).resolve().parent))
    if is_module:
        spec = _module_spec(name)
        vars(main).update(__spec__=spec, __package__=spec.parent)
    path = Path(spec.origin or "" if is_module else name).absolute()
    main.__file__, source = str(path), read_file(path)

    def execute() -> None:
        sys.argv, sys.modules["__main__"] = [str(path) if is_module else name, *arguments], main
        try:
            exec(compile(source, path, "exec"), vars(main))
        except Exception as error:  # It is the script's, and must not read as one of explorer's.
            frames = error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook(type(error), error.with_traceback(frames), frames)
            raise SystemExit(1) from None

    return execute


def _module_spec(name: str) -> ModuleSpec:
    with suppress(ModuleNotFoundError):
        spec = find_spec(name)
        if spec := find_spec(f"{name}.__main__") if spec and spec.submodule_search_locations else spec:
            return spec
    raise InputError(f"there is no module {name} that can be run")
