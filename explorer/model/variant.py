"""One design for a problem, with its tunable parameters. Each backend has its own kind."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from explorer.errors import InputError, match_name
from explorer.model.case import Case
from explorer.model.config import Config, Value, as_value, plain
from explorer.model.hardware import Hardware
from explorer.model.plan import Illegal, Pointer, require
from explorer.model.user_code import blaming_user_code

if TYPE_CHECKING:
    from explorer.build.interface import Build

Default = Mapping[str, Value] | Callable[[Case], Mapping[str, Value]]


class Flags(tuple[str, ...]):
    """A parameter whose values are compiler flags, as in `Flags(["", "--use_fast_math"])`."""


@dataclass(eq=False)
class Variant(ABC):
    # Code that was written for one task never promised to take other shapes, or the problem's awkward inputs.
    is_general: ClassVar[bool] = True

    name: str
    path: Path
    params: Mapping[str, Sequence[Value]]
    default: Default
    arch: str
    alignment: int

    def __post_init__(self) -> None:
        if not re.fullmatch("sm_[0-9]+[af]?", self.arch):
            raise InputError(f"variant {self.name}: arch is {self.arch!r}, not a name like sm_75, sm_90a or sm_100f")
        for name, values in self.params.items():
            if not (name.isidentifier() and name.isascii()):
                raise InputError(f"variant {self.name}: the parameter name {name!r} is not a C identifier")
            if not values or not all(isinstance(value, Value) for value in values):
                raise InputError(f"variant {self.name}: {name} needs a list of numbers, booleans, type names or tuples")

    @property
    def min_arch(self) -> int:
        return int(self.arch.removeprefix("sm_").rstrip("af"))

    def default_config(self, case: Case) -> Config:
        """The first value of each parameter, unless `default` says otherwise. It may be illegal for this case."""
        with blaming_user_code(f"the default of variant {self.name}"):
            chosen = self.default(case) if callable(self.default) else self.default
        firsts = {name: values[0] for name, values in self.params.items()}
        given = {match_name("parameter", name, firsts): plain(chosen[name]) for name in chosen}
        return Config(self.name, firsts | given)

    def plan(self, case: Case, params: Mapping[str, Value]) -> Any:
        """Raises Illegal, with the reason, for a config that cannot serve a bound case.
        A backend adds its own conditions, and returns what its `lower` needs."""
        require(params.keys() == self.params.keys(), "the variant has other parameters")
        arch, oldest = case.device.arch, self.min_arch
        newest = {"a": oldest, "f": oldest // 10 * 10 + 9}.get(self.arch[-1])  # A family is one major version.
        require(arch >= oldest, f"needs {self.arch}")
        require(newest is None or arch <= newest, f"needs {self.arch}")
        for argument in case.bound.values():
            if isinstance(argument, Pointer) and argument.alignment < self.alignment:
                raise Illegal(f"{argument.name} must start at a multiple of {self.alignment} bytes")

    @abstractmethod
    def lower(self, case: Case, params: Mapping[str, Value], sanitized: bool = False) -> "Build":
        """The build of a legal config for a bound case. A `sanitized` one will run under a memory checker."""

    @abstractmethod
    def compiler(self, hardware: Hardware) -> str:
        """The compiler and its version, as stored with each trial."""

    @abstractmethod
    def dependencies(self) -> list[Any]:
        """The texts, values and functions that a trial's result depends on, apart from the problem and the config."""

    def files(self) -> list[Path]:
        """Every file that it is built from."""
        return [self.path]

    def reload(self, moved: Callable[[Path], Path] = Path) -> None:
        """Forgets what was read from its files. On another machine, `moved` gives each path's place there."""
        self.path = moved(self.path)


def distinct_values(values: Iterable[Value] | Value) -> Sequence[Value]:
    if isinstance(plain(values), Value):
        return (plain(values),)
    kind: Any = Flags if isinstance(values, Flags) else tuple
    return kind(dict.fromkeys(map(as_value, values)))  # type: ignore[arg-type]
