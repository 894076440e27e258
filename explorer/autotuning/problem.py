"""One call of a Triton kernel as a problem. The worker gets this, and never the caller's module or tensors."""

import inspect
import pickle
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from explorer.autotuning.memory import Memory, tensors_in
from explorer.autotuning.settings import VARIANT
from explorer.backends.triton.builds import TritonBuild
from explorer.backends.triton.source import pickled
from explorer.backends.triton.steps import Hook, is_descriptor, mapped, with_tensors
from explorer.catalog import defined_in
from explorer.errors import InputError, match_name
from explorer.model.arguments import InPlace
from explorer.model.case import Case
from explorer.model.config import Config, Value
from explorer.model.fingerprint import senders_digests
from explorer.model.hardware import Hardware
from explorer.model.plan import MAX_ALIGNMENT, require
from explorer.model.problem import MAJORITY, Problem
from explorer.model.space import Space
from explorer.model.user_code import blaming_user_code, needed_names
from explorer.model.variant import Variant

if TYPE_CHECKING:
    from explorer.autotuning.call import TritonCall

# Sound configs round their intermediate values differently, and Triton multiplies float32 as TF32.
_TOLERANCES = {"float64": 1e-9, "float32": 2e-3, "float16": 1e-2, "bfloat16": 3e-2}
_TOLERANCES |= dict.fromkeys(["float8_e4m3fn", "float8_e5m2"], 3e-2)
_UNMOVED = 1 / 16  # Results this near to what their tensors held before could pass with no kernel run.
_FACTORS = (0.9, 0.8, 0.55, 0.65, 0.37)  # No product of the first few is the next, so a stale product fails too.


def problem_of(call: "TritonCall", inputs_file: Path) -> Problem:
    """The call's tensors are saved to the file, which must last as long as the sweep."""
    tuner, settings, case, args = call.tuner, call.tuner.settings, call.case, call.args
    resets = tuner.reset_to_zero or tuner.user_defined_pre_hook or tuner.user_defined_post_hook
    if resets or any(each.pre_hook for each in call.configs.values()):  # Hooks may write to what they are given.
        originals = Memory(args)
        args = with_tensors(originals.stand_ins(args), originals.copy(call.device))
    memory, with_first = Memory(args), {**args, **next(iter(call.configs.values())).all_kwargs()}
    if resets:
        tuner.pre_hook(with_first)
    torch.save(memory.copy("cpu"), inputs_file)
    if resets:
        tuner.post_hook(with_first, exception=None)
    pickled_once = cache(pickled)

    def build(config: Config, hardware: Hardware) -> TritonBuild:
        chosen, steps = call.configs[config], list[Any]()
        # A hook may change a descriptor, so each config gets its own.
        named = {name: mapped(arg, lambda value: value) for name, arg in args.items()} | chosen.all_kwargs()
        with blaming_user_code(f"launching {case.problem} with {config}"):
            if chosen.pre_hook:
                chosen.pre_hook(dict(named))
                steps.append(Hook(pickled_once(chosen.pre_hook), memory.stand_ins(named)))
            return TritonBuild([*steps, call.kernel.launch(call.grid, named, memory.stand_in)], [], hardware)

    reference: Any = MAJORITY
    if settings.reference:
        with blaming_user_code("sending `reference` to the worker"):
            reference = _reference_on_buffers(settings.reference, memory.stand_ins(args), list(memory.buffers))
    # Nothing says which tensors the kernel writes. So each is InPlace, and is optional in order to have no floor.
    arguments = {
        name: InPlace(
            *buffer.shape,
            dtype=buffer.dtype,
            optional=True,
            checked=not any(parameter in settings.unchecked for parameter, _ in buffer.tensors),
        )
        for name, buffer in memory.buffers.items()
    }
    dtypes = {name: buffer.dtype for name, buffer in memory.buffers.items()}
    nbytes = sum(buffer.end - buffer.start for buffer in memory.buffers.values())
    problem = CallProblem(
        case.problem,
        axes=list(case.axes),
        arguments=arguments,
        reference=reference,
        dtypes=[case.dtype],
        options=case.options,
        inputs=SavedInputs(inputs_file),
        awkward={},
        tolerance=_default_tolerances(dtypes) if settings.tolerance is None else settings.tolerance,
        bytes_moved=lambda case: nbytes,
    )
    path = Path(inspect.getfile(call.kernel.function.fn))
    problem.variants[VARIANT] = CallVariant(path, dict.fromkeys(call.configs), build)
    senders_digests[problem] = {VARIANT: call.digest}  # The usual digest would differ with each call's tensors.
    defined_in[problem] = str(path.resolve() if path.is_file() else Path.cwd())
    return problem


class CallVariant(Variant):
    is_general = False

    def __init__(
        self, path: Path, configs: Collection[Config], build: Callable[[Config, Hardware], TritonBuild]
    ) -> None:
        self.configs, self._build, self._lowered = configs, build, dict[Config, TritonBuild]()
        super().__init__(VARIANT, path, Space.of(configs).variants[VARIANT], {}, "sm_70", MAX_ALIGNMENT)

    def plan(self, case: Case, params: Mapping[str, Value]) -> None:
        require(Config(VARIANT, params) in self.configs, "it is not among the configs")

    def lower(self, case: Case, params: Mapping[str, Value], sanitized: bool = False) -> TritonBuild:
        if (config := Config(VARIANT, params)) not in self._lowered:
            self._lowered[config] = self._build(config, case.device)
        return self._lowered[config]

    def compiler(self, hardware: Hardware) -> str:
        return TritonBuild.compiler(hardware)

    def dependencies(self) -> list[Any]:
        return []  # `problem_of` gives the digest.

    def __getstate__(self) -> dict[str, Any]:
        """Lowering runs the caller's closures, so the worker knows only the configs that have been lowered."""
        return {**vars(self), "configs": list(self._lowered), "_build": None}


class CallProblem(Problem):
    def space(self, case: Case) -> Space:
        variant: Any = self.variants[VARIANT]
        return Space.of(variant.configs, [next(iter(variant.configs))])

    def adjust_inputs(self, operands: dict[str, Any], results_for: Callable[..., Mapping[str, Any]]) -> None:
        """The outputs may hold the answer already, from an earlier call. A config that wrote nothing would pass."""
        checked = {name: operands[name] for name, each in self.tensors.items() if each.checked}

        def is_unmoved() -> bool:
            results = results_for(operands)
            return all(_is_near(results[name], start) for name, start in checked.items())

        if not is_unmoved():
            return
        floats = [each for each in checked.values() if each.is_floating_point()]
        for number, tensor in enumerate(floats):
            tensor.copy_(_widened(tensor) * _FACTORS[number % len(_FACTORS)])
        # Whole numbers may be indices, so they are cleared only if the kernel is seen to write them.
        for name, tensor in checked.items() if is_unmoved() else ():
            if not tensor.is_floating_point() and results_for(operands | {name: torch.zeros_like(tensor)})[name].any():
                tensor.zero_()


@dataclass(frozen=True)
class SavedInputs:
    path: Path

    def __call__(self, case: Case) -> dict[str, torch.Tensor]:
        return torch.load(self.path, weights_only=True, mmap=True)


def _reference_on_buffers(
    function: Callable[..., Any], args: Mapping[str, Any], names: list[str]
) -> Callable[..., None]:
    """The user's reference takes the kernel's arguments. Those are views of the buffers, which a problem's takes."""
    sent = pickled((function, args))
    return lambda *buffers: _run_reference(sent, dict(zip(names, buffers, strict=True)))


def _run_reference(sent: bytes, buffers: Mapping[str, Any]) -> None:
    function, args = pickle.loads(sent)
    named = {name: each.base if is_descriptor(each) else each for name, each in with_tensors(args, buffers).items()}
    if (needed := needed_names(function)) and set(needed) <= named.keys():
        taken = [name for name in inspect.signature(function).parameters if name in named]
        returned = function(**{name: named[name] for name in taken})
    else:
        taken = list(named)[: len(needed)] or list(named)
        returned = function(*(named[name] for name in taken))
    tensors = dict(tensors_in(named))
    for name, result in _by_name(returned, [name for name in tensors if name not in taken]):
        target = tensors[match_name("tensor", name, tensors, " in what `reference` returns")]
        target.copy_(result.reshape(target.shape))


def _default_tolerances(dtypes: Mapping[str, str]) -> dict[str, float]:
    """They follow the narrowest float of the call, since a wide result is often made from narrow values.
    An 8-bit float keeps its usual tolerance, which is wider still."""
    widest = max(_TOLERANCES.get(each, 0.0) for each in dtypes.values())
    return {name: widest for name, dtype in dtypes.items() if not dtype.startswith("float8")}


def _by_name(returned: Any, outputs: list[str]) -> Iterable[tuple[str, Any]]:
    """Bare results belong to the tensors that the reference does not take. None means that it has written them."""
    if returned is None or isinstance(returned, Mapping):
        return (returned or {}).items()
    results = returned if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(outputs):
        left = ", ".join(outputs) or "none"
        raise InputError(
            f"`reference` returns {len(results)} result(s), and the tensors that it does not take are {left}: "
            "return a dict by the kernel's parameter names"
        )
    return zip(outputs, results, strict=True)


def _is_near(result: torch.Tensor, start: torch.Tensor) -> bool:
    if not start.is_floating_point():
        return torch.equal(result, start)
    result, start = (_widened(each).nan_to_num(0, 0, 0) for each in (result, start))
    return bool(((result - start).abs_() <= _UNMOVED * (result.abs() + result.abs().mean())).all())


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.itemsize == 1 else tensor  # torch has no arithmetic on 8-bit floats.
