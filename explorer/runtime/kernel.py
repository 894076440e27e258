"""`explorer.kernel`: a problem as a function of tensors."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import torch
from torch import is_grad_enabled
from torch.compiler import is_dynamo_compiling

from explorer.backends.cuda import driver
from explorer.catalog import ProblemLike, built_in, definition_path, find_problem
from explorer.errors import ExplorerError, InputError
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.hardware import EMULATED, Hardware
from explorer.model.problem import Problem
from explorer.model.space import NEAREST_LOOKED_AT
from explorer.model.trial import TrialFailure
from explorer.results.index import swept_file
from explorer.runtime import registration
from explorer.runtime.call import CheckedCall, read_call
from explorer.runtime.choice import Choice, ChoiceCache, choices, forget_choices
from explorer.runtime.launcher import Launcher
from explorer.runtime.prepared import PreparedCall, traits
from explorer.torch_internals import constant_when_compiled, is_intercepted

_MOST_ATTEMPTS = 4  # A config tuned for another dtype or older source may no longer compile.
_kernels = ChoiceCache()
_emulating = False


def kernel(problem: ProblemLike, tune: bool = False) -> "Kernel":
    """The problem, callable with its best known config. Only with `tune` does a call start a sweep."""
    if is_dynamo_compiling():  # It cannot follow the search for a problem, nor keep the object that is found.
        token = _registered(problem, tune)
        return cast(Kernel, lambda *operands, **keywords: registration.through_dispatcher(token, operands, keywords))
    return _found(problem, tune)


def _found(problem: ProblemLike, tune: bool) -> "Kernel":
    if (found := _kernels.get((problem, tune))) is None:
        is_fixed = isinstance(problem, Problem) or (isinstance(problem, str) and built_in(problem))
        key = (problem, tune) if is_fixed else (Path.cwd(), problem, tune)
        if (found := _kernels.get(key)) is None:
            is_elsewhere = isinstance(problem, str) and not is_fixed and not definition_path(problem)
            named = swept_file(str(problem)) if is_elsewhere else problem
            found = _kernels[key] = Kernel(find_problem(named), tune=tune)
    return found


@constant_when_compiled
def _registered(problem: ProblemLike, tune: bool) -> str:
    registration.operator_of(token := _found(problem, tune).token)
    return token


@contextmanager
def emulate() -> Iterator[None]:
    """Inside this block, kernels take CPU tensors and run on the emulator. It is for tests."""
    global _emulating
    before, _emulating = _emulating, True
    forget_choices()
    try:
        yield
    finally:
        _emulating = before
        forget_choices()


def is_emulating() -> bool:
    return _emulating


def hardware_of(device: torch.device) -> Hardware | None:
    if device.type == "cuda":
        return driver.describe(device.index)
    return EMULATED if device.type == "cpu" and _emulating else None


class Kernel:
    """Call it with the problem's inputs in order. Keywords give scalars, options, axes that no tensor shows, and
    outputs to write into. It returns the outputs and in-place tensors: one, or a tuple."""

    def __init__(self, problem: Problem, config: Config | None = None, tune: bool = False) -> None:
        self.problem, self.tune = problem, tune
        self._config = config
        self._prepared = ChoiceCache()
        self._sizes = frozenset([*problem.axes, *problem.options])
        self.token = registration.token_of(self)

    def __call__(self, *operands: Any, **keywords: Any) -> Any:
        if not (is_dynamo_compiling() or is_intercepted()):
            prepared = self.prepared(operands, keywords)
            if not (prepared.wants_gradient and is_grad_enabled()):
                return prepared.run([*operands, *keywords.values()])
        return registration.through_dispatcher(self.token, operands, keywords)

    def __deepcopy__(self, memo: object) -> "Kernel":
        """A module that holds a kernel may be copied, and the copies can share it."""
        return self

    @property
    def op(self) -> Any:
        """The registered torch op. It takes the operands, and then the axes and the options."""
        return registration.operator_of(self.token).overload

    def prepared(self, operands: tuple[Any, ...], keywords: dict[str, Any]) -> PreparedCall:
        key = tuple(map(traits, operands))
        if keywords:
            key += tuple([(name, each if name in self._sizes else traits(each)) for name, each in keywords.items()])
        if (found := self._prepared.get(key)) is None:
            found = self._prepared[key] = self._prepare(operands, keywords)
        return found

    def explain(self, *operands: Any, **keywords: Any) -> Choice:
        """The config that such a call gets, and why."""
        return self.prepared(operands, keywords).choice

    def choose(self, *operands: Any, **keywords: Any) -> tuple[Case, Choice]:
        """The bound case of such a call, and the first config that it would try. Nothing is compiled."""
        case = self._bound(read_call(self.problem, operands, keywords))
        if (choice := next(iter(self._choices(case)), None)) is None:
            raise self._nothing_legal(case)
        return case, choice

    def using(self, config: Config) -> "Kernel":
        """The same problem, with this config for every call."""
        return Kernel(self.problem, config)

    def specialise(self, *operands: Any, **keywords: Any) -> Launcher:
        """A launcher for calls with the same shapes, strides, dtypes, device and alignments. It checks nothing more."""
        call = read_call(self.problem, operands, keywords)
        if call.copied:
            raise InputError(f"{call.copied[0]} is not contiguous: pass {call.copied[0]}.contiguous()")
        return self._launcher(call)

    def _prepare(self, operands: tuple[Any, ...], keywords: dict[str, Any]) -> PreparedCall:
        call = read_call(self.problem, operands, keywords)
        try:
            launcher = self._launcher(call)
        except InputError:  # Some config may take copies, where none takes these strides or addresses.
            as_given, call = call, read_call(self.problem, operands, keywords, copies_all=True)
            if call.copied == as_given.copied:
                raise
            launcher = self._launcher(call)
        return PreparedCall(self.problem, call, launcher, [*self.problem.operands[: len(operands)], *keywords])

    def _launcher(self, call: CheckedCall) -> Launcher:
        case = self._bound(call)
        if self.tune:
            from explorer.runtime.tuning import tune_range

            tune_range(self.problem, case, call.device)
        return self._first_usable(case, call.device)

    def _bound(self, call: CheckedCall) -> Case:
        if (hardware := hardware_of(call.device)) is None:
            raise InputError(f"{self.problem.name} takes CUDA tensors, and these are on {call.device}")
        return self.problem.bind(call.case, hardware, call.alignments, call.strides)

    def _first_usable(self, case: Case, device: torch.device) -> Launcher:
        first_failure, smaller = None, partial(self._for_half_the_sms, case, device)
        for choice in islice(self._choices(case), _MOST_ATTEMPTS):
            try:
                return Launcher(self.problem, case, choice, device, smaller)
            except TrialFailure as failure:
                first_failure = first_failure or ExplorerError(f"{case}, {choice.config}: {failure.message}")
        raise first_failure or self._nothing_legal(case)

    def _nothing_legal(self, case: Case) -> InputError:
        space = self.problem.space(case)
        reasons = "".join(f"\n  {config.variant}: {space.why_illegal(config)}" for config in space.defaults)
        near = " near a default" * any(space.variant_size(each) > NEAREST_LOOKED_AT for each in space.variants)
        return InputError(f"no config{near} is legal for {case}:{reasons}")

    def _for_half_the_sms(self, case: Case, device: torch.device) -> Launcher | None:
        """Under MPS, or in a green context, a launch may get fewer SMs than the GPU reports. A refused call is made
        again from its first launch, which would be wrong for a tensor that is changed in place."""
        if case.device.sm_count > 1 and not any(each.reads and each.writes for each in self.problem.tensors.values()):
            half = replace(case.device, sm_count=case.device.sm_count // 2)
            with suppress(ExplorerError):
                return self._first_usable(replace(case, bound={**case.bound, "device": half}), device)
        return None

    def _choices(self, case: Case) -> Iterable[Choice]:
        if self._config:
            yield Choice(self._config, "it was asked for")
            return
        seen = set()
        for choice in choices(self.problem, case):
            if choice.config not in seen:
                seen.add(choice.config)
                yield choice
