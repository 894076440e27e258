"""Finds a `__constant__` or `__device__` variable that kernels read and nothing fills, so that it is all zeros.
The source says which have no initialiser, and the PTX says what the kernels do with them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import lru_cache

from explorer.backends.cuda.source import without_comments
from explorer.backends.cuda.unit import Binary, Unit
from explorer.model.trial import Status, TrialFailure

_BRACKETED = r"\[[^;\]]*\]|\b(?:__align__|alignas)\s*\([^;()]*\)"
_UNINITIALISED = re.compile(rf"__(?:constant|device)__\b((?:{_BRACKETED}|[^;(){{}}=\[])*+);")
_PTX_VARIABLE = re.compile(r"^(?:\.\w+ )*?\.(?:const|global) [^=;\n]*?([\w$]+)(?:\[\d+\])?;", re.MULTILINE)
_PTX_FUNCTION = re.compile(r"^(?:\.\w+\s+)*?\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_PTX_NAME = re.compile(r"[%A-Za-z_$][\w$]*")
_PTX_INSTRUCTION = re.compile(r"^[ \t{]*(?:@!?%?\w+\s+)?([a-z]\w*)\S*\s+([^;]*);", re.MULTILINE)
_ADDRESS_ARITHMETIC = {"mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or"}


def require_filled(unit: Unit, binary: Binary, ptx: Callable[[], str]) -> None:
    if complaint := unfilled(unit, ptx, [kernel.symbol for kernel in binary.kernels.values()]):
        raise TrialFailure(Status.COMPILE_ERROR, complaint)


def unfilled(unit: Unit, ptx: Callable[[], str], kernels: Collection[str] | None = None) -> str:
    """What to tell the user, if anything. With no symbols of kernels, any in the PTX may run."""
    filled = {name.rpartition(":")[2] for name in unit.variables}
    if not (candidates := [name for name in _uninitialised(unit.source) if name not in filled]):
        return ""
    text = ptx()
    functions, symbols = _reachable(text, kernels), _PTX_VARIABLE.findall(text)
    for name in candidates:
        for symbol in (each for each in symbols if re.fullmatch(rf"(?:_Z\w*{len(name)})?{name}E?", each)):
            if set().union(*(_uses(symbol, code) for code in functions)) == {"ld"}:
                return f'a kernel reads {name}, and the plan does not fill it: add the step Symbol("{name}", ...)'
    return ""


@lru_cache(maxsize=64)
def _uninitialised(text: str) -> list[str]:
    declarations = (re.sub(_BRACKETED, "", each) for each in _UNINITIALISED.findall(without_comments(text)))
    return [name for each in declarations for name in re.findall(r"(\w+)\s*(?:,|$)", each)]


def _reachable(ptx: str, kernels: Collection[str] | None) -> list[str]:
    """The code of those kernels, and of each function that they name."""
    _, *parts = _PTX_FUNCTION.split(re.sub("//.*", "", ptx))
    bodies: dict[str, str] = defaultdict(str)
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        bodies[name] += body
    reached = list(bodies if kernels is None else kernels)
    for name in reached:
        reached += (bodies.keys() & _PTX_NAME.findall(bodies[name])) - {*reached}
    return [bodies[name] for name in reached]


def _uses(symbol: str, code: str) -> set[str]:
    """The instructions, apart from arithmetic, that get the variable's address or one that is derived from it."""
    if symbol not in code:
        return set()
    instructions = [(operation, _PTX_NAME.findall(operands)) for operation, operands in _PTX_INSTRUCTION.findall(code)]
    arithmetic = [names for operation, names in instructions if operation in _ADDRESS_ARITHMETIC]
    addresses = {symbol}
    while more := {target for target, *sources in arithmetic if addresses.intersection(sources)} - addresses:
        addresses |= more
    return {operation for operation, names in instructions if addresses.intersection(names)} - _ADDRESS_ARITHMETIC
