"""What is computed, how its results are judged, and the variants that compute it."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any

from explorer.errors import InputError, match_name
from explorer.model.arguments import Scalar, Tensor
from explorer.model.case import Case, Shape, as_list, parse_shape, shape_text
from explorer.model.config import Config, Value, plain
from explorer.model.dtypes import DTYPES, dtype_name
from explorer.model.hardware import Hardware
from explorer.model.layouts import CONTIGUOUS, LAYOUTS
from explorer.model.plan import MAX_ALIGNMENT, Illegal, Number, Pointer, require
from explorer.model.space import Space
from explorer.model.user_code import blaming_user_code, needed_names
from explorer.model.variant import Default, Variant, distinct_values
from explorer.model.work import UNIT, Work

if TYPE_CHECKING:
    from explorer.build.interface import Build

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
TAKEN_BY_CASE = {each.name for each in fields(Case)} | {*vars(Case), "case", "device"}
MAJORITY = "majority"


class NoMajority(InputError):
    """The configs of a problem with no reference agree on no result."""

    def __init__(self, message: str, outputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.outputs = outputs


@dataclass(frozen=True)
class Tolerance:
    """An element passes within `absolute + relative * |expected|`.
    Unless it is given, `absolute` is `relative` times the root mean square of the expected values."""

    relative: float
    absolute: float | None = None


Tolerances = Tolerance | float | Mapping[str, Tolerance | float] | None  # A mapping gives one for each result.


@dataclass(frozen=True)
class Inputs:
    """An input maker whose results are judged by a tolerance of their own: 0 where they must be exact."""

    make: Callable[[Case], Any]
    tolerance: Tolerances = None


@dataclass(frozen=True)
class Option:
    default: Value
    allowed: Sequence[Value]

    @classmethod
    def of(cls, name: str, given: Any) -> "Option":
        if isinstance(given, Option):
            return given
        if not (values := given if isinstance(given, range) else list(map(plain, as_list(given)))):
            raise InputError(f"the option {name} needs at least one value")
        return cls(values[0], values)

    def parse(self, name: str, given: object) -> Value:
        text = str(given).strip()
        if not isinstance(self.allowed, range):
            by_text = {str(value): value for value in self.allowed}
            return by_text[match_name(f"value of {name}", text, by_text)]
        if not (re.fullmatch(r"-?[0-9]+", text) and int(text) in self.allowed):
            raise InputError(f"{name} must be a whole number from {self.allowed[0]} to {self.allowed[-1]}, not {text}")
        return int(text)


def layout_option(name: str) -> str:
    return f"{name}_layout"


Maker = Inputs | Callable[[Case], Any]

# Most fields are first used in the worker, where a slip would be hard to trace.
_KINDS: dict[str, tuple[Any, str]] = {
    "arguments": (Mapping, "a dict by name"),
    "options": (Mapping, "a dict by name"),
    "check": ((Callable, NoneType), "a function of the arguments"),
    "rivals": (Mapping, "a dict of functions by name"),
    "inputs": ((Inputs, Callable, NoneType), "a function of the case"),
    "awkward": ((Mapping, Callable, NoneType), "a dict of input makers by name"),
    "tolerance": ((int, float, Tolerance, Mapping, Callable, NoneType), "a number or a Tolerance(relative, absolute)"),
    "fold": ((Callable, NoneType), "a function of the shape"),
    **dict.fromkeys(["bytes_moved", "flops", "requires"], ((Callable, NoneType), "a function of the case")),
}


@dataclass(eq=False)
class Problem:
    """The fields are described in docs/kernels.md."""

    name: str
    _: KW_ONLY
    axes: Sequence[str]
    arguments: Mapping[str, Tensor | Scalar]
    reference: Callable[..., Any] | str | None = None
    shapes: Sequence[Sequence[int]] = ()
    dtypes: Sequence[Any] = ("float32",)
    options: Mapping[str, Any] = field(default_factory=dict)  # Each is an Option, or values led by the default.
    inputs: Maker | None = None
    awkward: Mapping[str, Maker] | Callable[[Case], Mapping[str, Maker]] | None = None
    tolerance: Tolerances | Callable[[Case], Tolerances] = None
    check: Callable[..., Any] | None = None
    rivals: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    bytes_moved: Callable[[Case], int] | None = None
    flops: Callable[..., int] | None = None
    requires: Callable[[Case], None] | None = None
    check_shapes: Sequence[Sequence[int]] = ()
    fold: Callable[[Shape], Sequence[int]] | None = None
    family: str = ""
    borrows_within: float = math.inf
    model_arguments: Mapping[str, Any] = field(default_factory=dict)  # KernelBench's model is constructed with these.
    harness: Any = None  # A contest's task has here the rules by which that contest calls a file.
    backward: "Problem | str | Callable[..., Any] | None" = None
    variants: dict[str, Variant] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not NAME.fullmatch(self.name):
            raise InputError(f"{self.name!r} cannot name a problem: use letters, digits, _ and -")
        for name, (kinds, wanted) in _KINDS.items():
            if not isinstance(getattr(self, name), kinds):
                raise InputError(f"{self.name}: `{name}` must be {wanted}, not {getattr(self, name)!r}")
        if not (callable(self.reference) or self.reference in (None, MAJORITY)):
            raise InputError(f"{self.name}: `reference` must be a function, None or {MAJORITY!r}")
        self.axes = as_list(self.axes)
        self.dtypes = [dtype_name(dtype) for dtype in as_list(self.dtypes)]
        shapes = as_list(self.shapes)
        is_one = len(self.axes) > 1 and all(isinstance(plain(size), int) for size in shapes)
        self.shapes = [parse_shape(shape) for shape in ([shapes] if shapes and is_one else shapes)]
        for name, argument in self.arguments.items():
            if not isinstance(argument, Tensor | Scalar):
                raise InputError(f"{self.name}: {name} must be an Input(...), Output(...), InPlace(...) or Scalar(...)")
            if isinstance(argument, Tensor) and argument.writes and argument.strided:
                raise InputError(f"{self.name}: only an Input can be strided, and {name} is written")
        layouts = {layout_option(name): list(LAYOUTS) for name in self.strided}
        self.options = {name: Option.of(name, given) for name, given in {**layouts, **self.options}.items()}
        for name in layouts:
            for layout in self.options[name].allowed:
                if layout not in LAYOUTS:
                    raise InputError(f"{self.name}: {name} can be {', '.join(LAYOUTS)}, and not {layout!r}")
        if not (isinstance(self.backward, Problem | str | None) or callable(self.backward)):
            raise InputError(f"{self.name}: `backward` must be a problem, its name or a function")
        if self.backward and any(each.reads and each.writes for each in self.tensors.values()):
            raise InputError(f"{self.name} changes a tensor in place, so it can have no `backward`")
        self.family = self.family or self.name
        names = [*self.axes, *self.options, *self.arguments]
        for name in names:
            if name in TAKEN_BY_CASE or names.count(name) > 1:
                raise InputError(f"{self.name}: the name {name!r} is taken; rename that axis, option or argument")
        for tensor in self.tensors.values():
            for dimension in tensor.dimensions:
                if isinstance(dimension, str) and dimension not in (*self.axes, *self.options):
                    raise InputError(f"{self.name}: {dimension!r} is not one of its axes ({', '.join(self.axes)})")
        if not self.results:
            raise InputError(f"{self.name} needs an Output or an InPlace argument")

    def variant[Function: Callable[..., Any]](
        self,
        source: Any,
        params: Mapping[str, Iterable[Value] | Value] | None = None,
        *,
        default: Default | None = None,
        arch: str | int = "sm_75",
        alignment: int = MAX_ALIGNMENT,
        **keywords: Any,
    ) -> Callable[[Function], Function]:
        """Decorates a launch plan, whose name becomes the variant's. Paths are relative to the plan's file.
        The source picks the backend, which gets the other keywords."""

        def register(plan: Function) -> Function:
            home = Path(inspect.getfile(plan))
            folder = home.resolve().parent if home.is_file() else Path.cwd()  # A notebook's cell is no file.
            common = {
                "name": plan.__name__,
                "params": {name: distinct_values(each) for name, each in (params or {}).items()},
                "default": default or {},
                "arch": f"sm_{str(arch).removeprefix('sm_')}",
                "alignment": alignment,
            }
            backends = import_module("explorer.backends")  # They are plug-ins, and depend on this layer.
            self.variants[plan.__name__] = backends.make_variant(source, plan, folder, **common, **keywords)
            return plan

        return register

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return {name: argument for name, argument in self.arguments.items() if isinstance(argument, Tensor)}

    @cached_property
    def strided(self) -> list[str]:
        return [name for name, argument in self.arguments.items() if isinstance(argument, Tensor) and argument.strided]

    @cached_property
    def operands(self) -> list[str]:
        """What a caller passes, in order: inputs, in-place tensors and scalars."""
        return [name for name, argument in self.arguments.items() if isinstance(argument, Scalar) or argument.reads]

    @cached_property
    def results(self) -> list[str]:
        """What a call returns, in order: outputs and in-place tensors."""
        return [name for name, tensor in self.tensors.items() if tensor.writes]

    @property
    def checked_against(self) -> str:
        """What takes the place of a missing reference. It is empty if there is one."""
        if callable(self.reference):
            return ""
        return "the majority of configs" if self.reference else "the default config"

    @property
    def work_parameters(self) -> dict[str, Value]:
        """The parameters that the reference or `flops` takes, each with its first value."""
        lists = (item for variant in reversed(self.variants.values()) for item in variant.params.items())
        return (
            {name: values[0] for name, values in lists if name in self._work_parameter_candidates}
            if self._work_parameter_candidates
            else {}
        )

    @cached_property
    def _work_parameter_candidates(self) -> set[str]:
        """What the reference and `flops` take beside the arguments. Reading a signature would slow each new shape."""
        taken = needed_names(self.reference)
        if self.arguments.keys().isdisjoint(taken):  # It gets the operands in order, under names of its own.
            taken = taken[len(self.operands) :]
        return {*taken, *needed_names(self.flops)[1:]} - {*self.arguments, "case"}

    def work(self, case: Case, config: Config) -> Work:
        firsts = self.work_parameters
        changes = {
            name: config.params[name] for name in firsts if config.params.get(name, firsts[name]) != firsts[name]
        }
        if not changes:
            return UNIT
        done, unit = self.count_flops(case, changes), self.count_flops(case)
        if self.flops and done != unit and not (done and unit):
            raise InputError(f"`flops` of {self.name} gives 0 for some values of {', '.join(changes)}")
        return Work(tuple(changes.items()), done / unit if done and unit else 1.0)

    def count_flops(self, case: Case, changes: Mapping[str, Value] | None = None) -> float | None:
        if not self.flops:
            return None
        values = {**self.work_parameters, **(changes or {})}
        with blaming_user_code(f"`flops` of {self.name}"):
            return float(
                self.flops(case, **{name: values[name] for name in needed_names(self.flops) if name in values})
            )

    def stand_in(self, case: Case, work: Work = UNIT, elected: Config | None = None) -> Config:
        """The config that takes the place of a missing reference: the default, or the nearest that does this work."""
        whole, fixed = self.space(case), self.work_parameters | dict(work.changes)
        params = {
            variant: {name: [fixed[name]] if name in fixed else values for name, values in own.items()}
            for variant, own in whole.variants.items()
            if all(name in own for name, _ in work.changes)
        }
        starts = [
            Config(each.variant, {name: fixed.get(name, value) for name, value in each.params.items()})
            for each in ([elected] if elected else whole.defaults)
            if each.variant in params
        ]
        # A variant that lists these values comes before one that was never meant for them.
        starts.sort(
            key=lambda each: any(value not in whole.variants[each.variant][name] for name, value in work.changes)
        )
        if (config := next(Space(params, whole.why_illegal, starts).untuned(), None)) is None:
            reason = whole.why_illegal(starts[0]) if starts else "it has no variant"
            raise InputError(f"{case} has no reference, and no legal config to stand in for one: {reason}")
        return config

    def adjust_inputs(self, operands: dict[str, Any], results_for: Callable[[Mapping[str, Any]], Any]) -> None:
        """A subclass may change a set of inputs here, in place, with the help of the reference's results on copies."""

    def case(self, shape: object, dtype: object = None, options: Mapping[str, object] | None = None) -> Case:
        """A checked case, from a shape, dtype and options as users spell them."""
        case = self.case_of_sizes(parse_shape(shape), dtype, options)
        try:
            with blaming_user_code(f"`requires` of {self.name}"):
                if self.requires:
                    self.requires(case)
        except Illegal as reason:
            raise Illegal(f"{case}: {reason}") from None
        return case

    def case_of_sizes(self, sizes: Shape, dtype: object, options: Mapping[str, object] | None) -> Case:
        """The sizes are not looked at, so they may be torch.compile's symbols."""
        with blaming_user_code(f"folding the shape of {self.name}"):
            folded = self.fold(sizes) if self.fold else sizes
        if len(folded) != len(self.axes):
            wanted = f"{len(self.axes)} size{'s' * (len(self.axes) != 1)} ({','.join(self.axes)})"
            raise InputError(f"{self.name} takes {wanted}, and the shape {shape_text(sizes)} has {len(sizes)}")
        name = self.dtypes[0] if dtype is None else dtype_name(dtype)
        if name not in self.dtypes:
            raise InputError(f"{self.name} takes {', '.join(self.dtypes)}, not {name}")
        chosen = {key: option.default for key, option in self.options.items()}
        for spelling, value in (options or {}).items():
            key = match_name(f"option of {self.name}", spelling, self.options)
            chosen[key] = self.options[key].parse(key, value)
        return Case(self.name, sizes, name, dict(zip(self.axes, folded, strict=True)), chosen)

    def strides(self, case: Case) -> dict[str, Shape]:
        """Those of each strided input that is not contiguous in this case."""
        layouts = {name: str(case.options[layout_option(name)]) for name in self.strided}
        return {
            name: LAYOUTS[layout](self.tensors[name].shape(case))
            for name, layout in layouts.items()
            if layout != CONTIGUOUS
        }

    def in_other_layouts(self, case: Case) -> list[Case]:
        """One input changes at a time, which also shows a kernel that takes one's strides for another's."""
        others = (
            replace(case, options={**case.options, layout_option(name): layout})
            for name in self.strided
            for layout in LAYOUTS
        )
        return [other for other in others if other != case]

    def bind(
        self,
        case: Case,
        device: Hardware,
        alignments: Mapping[str, int] | None = None,
        strides: Mapping[str, Shape] | None = None,
    ) -> Case:
        """The case as plans see it: on a device, with its arguments' addresses aligned as given (fully, by default).
        A caller's own `strides` replace those of the case's layouts."""
        bound: dict[str, Any] = {"device": device}
        strides = self.strides(case) if strides is None else strides
        for name, argument in self.arguments.items():
            if isinstance(argument, Scalar):
                bound[name] = Number(name, argument.default)
            else:
                with blaming_user_code(f"the shape of {name}"):
                    shape, dtype = argument.shape(case), argument.dtype(case)
                    nbytes = math.prod(shape) * DTYPES[dtype].size
                alignment = (alignments or {}).get(name, MAX_ALIGNMENT)
                bound[name] = Pointer(name, nbytes, alignment, shape, dtype, strides.get(name))
        return replace(case, bound=bound)

    def plan(self, case: Case, config: Config) -> Any:
        require(config.variant in self.variants, "the variant no longer exists")
        return self.variants[config.variant].plan(case, config.params)

    def lower(self, case: Case, config: Config, sanitized: bool = False) -> "Build":
        require(config.variant in self.variants, "the variant no longer exists")
        build = self.variants[config.variant].lower(case, config.params, sanitized)
        vars(build)["work"] = self.work(case, config)
        return build

    def why_illegal(self, case: Case, config: Config) -> str | None:
        try:
            self.plan(case, config)
        except Illegal as reason:
            return str(reason)
        return None

    def space(self, case: Case) -> Space:
        """The configs of a bound case."""
        params = {name: variant.params for name, variant in self.variants.items()}
        defaults = [variant.default_config(case) for variant in self.variants.values()]
        return Space(params, partial(self.why_illegal, case), defaults)

    def traffic(self, case: Case) -> int:
        """Bytes that a call must move: unless `bytes_moved` is given, each tensor read once or written once."""
        with blaming_user_code(f"`bytes_moved` of {self.name}"):
            if self.bytes_moved:
                return self.bytes_moved(case)
        return sum(tensor.nbytes(case) * (tensor.reads + tensor.writes) for tensor in self.tensors.values())


@dataclass(frozen=True)
class Family:
    """Problems that are built on demand from a name, such as `min_dim1`. `pattern`'s groups go to `build`."""

    pattern: str
    build: Callable[..., Problem]
    examples: Sequence[str]  # `list` shows these names, and a misspelling is compared with them.

    def problem(self, name: str) -> Problem | None:
        found = re.fullmatch(self.pattern, name)
        return self.build(*found.groups()) if found else None
