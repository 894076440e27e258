"""What several commands share: their arguments, and what they say to Ctrl-C."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from explorer.errors import InputError

Problem = Annotated[str, Argument(metavar="PROBLEM", help="A built-in name, or the path of your problem's file.")]
AnyProblem = Annotated[str | None, Argument(metavar="PROBLEM", help="Only this problem.")]
Shapes = Annotated[list[str] | None, Option("--shape", metavar="SIZES", help="Such as 128,4096,4095. Repeatable.")]
Dtypes = Annotated[list[str] | None, Option("--dtype", metavar="DTYPE", help="Such as float32 or bf16. Repeatable.")]
Options = Annotated[list[str] | None, Option("--option", metavar="NAME=VALUES", help="An option of the problem.")]
Variants = Annotated[list[str] | None, Option("--variant", metavar="NAME", help="Only this variant. Repeatable.")]
Params = Annotated[
    list[str] | None, Option("--param", metavar="NAME=VALUES", help="Only these values, as in block_size=128,256.")
]
Load = Annotated[str | None, Option("--load", metavar="burst|sustained", help="Single calls, or calls back to back.")]
Objective = Annotated[str | None, Option("--objective", metavar="time|energy", help="What the winner minimises.")]
Seed = Annotated[int, Option(help="Seeds the inputs and the choice of configs.")]
Timeout = Annotated[str, Option(metavar="DURATION", help="How long one call may run.")]
Results = Annotated[
    Path | None, Option(metavar="DIR", help="The results folder.  [default: $EXPLORER_RESULTS, else sweeps/results]")
]
NoReport = Annotated[bool, Option("--no-report", help="Write no HTML report.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_NESTING = {"<": 1, "(": 1, ">": -1, ")": -1}


def assignments(flag: str, given: list[str] | None) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in given or []:
        name, equals, listed = text.partition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=VALUE or NAME=VALUE,VALUE, not {text!r}")
        values.setdefault(name.strip(), []).extend(_split_values(listed))
    return values


def _split_values(listed: str) -> list[str]:
    """A comma inside brackets belongs to a type or a tuple, as in Pair<int, Int<2>> and (128, 64)."""
    values, depth = [""], 0
    for character in listed:
        depth += _NESTING.get(character, 0)
        if character == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += character
    return values


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted. Finished trials are stored, and the same command goes on from here.", file=sys.stderr)
        raise


def split_commas(given: list[str] | None) -> list[str]:
    return [word for text in given or [] for word in text.split(",")]
