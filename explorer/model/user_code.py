"""Calls into a user's code. A fault in it becomes one message that points at their line."""

import inspect
import sysconfig
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from explorer.errors import ExplorerError, InputError, Unavailable
from explorer.model.case import Case
from explorer.model.trial import Status, TrialFailure

if TYPE_CHECKING:
    from explorer.model.problem import Problem

_PACKAGE = Path(__file__).resolve().parent.parent
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@cache
def is_user_file(filename: str) -> bool:
    """It is False for Python's, explorer's and libraries' files. The shipped families count as users' code."""
    if filename.startswith(f"{_PACKAGE}/"):
        return filename.startswith(f"{_PACKAGE}/shipped/")
    return not (filename.startswith((*_LIBRARIES, "<frozen")) or "/site-packages/" in filename)


class blaming_user_code:
    def __init__(self, what: str) -> None:
        self.what = what

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if not isinstance(error, Exception) or isinstance(error, ExplorerError | TrialFailure):
            return
        frames = [frame for frame in traceback.extract_tb(trace) if is_user_file(frame.filename) and frame.line]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise InputError(f"{self.what} failed{place}: {type(error).__name__}: {error}") from error


@contextmanager
def failing_the_trial(name: str) -> Iterator[None]:
    """Code that is under test may fail in any way, and the sweep goes on."""
    try:
        with blaming_user_code(name):
            yield
    except ExplorerError as error:
        raise TrialFailure(
            Status.UNAVAILABLE if isinstance(error, Unavailable) else Status.LAUNCH_ERROR, str(error)
        ) from None
    except SystemExit as leaving:
        raise TrialFailure(Status.LAUNCH_ERROR, f"{name} exits with {leaving.code}") from None


def passing_arguments(
    function: Callable[..., Any], problem: "Problem", case: Case, others: Mapping[str, Any] | None = None
) -> Callable[[Mapping[str, Any]], Any]:
    """A reference or a rival takes what it names. One with other names, like `torch.matmul`, gets the operands
    in order, and by name whatever it lists after them. It may also name the `others`, or a work parameter."""
    parameters, fixed = _parameters(function), {"case": case, **problem.work_parameters, **(others or {})}
    needed = [each for each in parameters if each.default is each.empty]
    known, in_order = [*problem.arguments, *fixed], problem.operands
    if needed and all(each.name in known and each.kind != each.POSITIONAL_ONLY for each in needed):
        in_order = []
    named = [each.name for each in parameters[len(in_order) :] if each.name in known and each.name not in in_order]
    return lambda given: function(
        *(given[name] for name in in_order), **{name: fixed[name] if name in fixed else given[name] for name in named}
    )


def needed_names(function: Any) -> list[str]:
    """The parameters that a call must give."""
    return [each.name for each in _parameters(function) if each.default is each.empty]


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []


def in_declared_order(returned: Any, names: Sequence[str], who: str) -> list[Any]:
    """The results that a function returned as one tensor, a tuple or a dict."""
    if isinstance(returned, dict):
        return [returned.get(name) for name in names]
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(names):
        raise InputError(f"{who} returns {len(results)} result(s), not {len(names)}: {', '.join(names)}")
    return results
