"""Every private name of torch that explorer uses, so that a new release of torch needs changes only here."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._functorch.utils import enable_single_level_autograd_function as enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

SingleLevelFunction = _SingleLevelFunction
below_autograd = torch._C._AutoDispatchBelowAutograd
scoped_library = torch.library._scoped_library
profiled_range = torch._C._profiler._RecordFunctionFast  # Unlike `record_function`, it calls no op.
forward_grad_enabled = forward_ad._set_fwd_grad_enabled

# The public forms of these three take longer than a launch. A CPU build of torch lacks them.
current_raw_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
current_device_index: Any = getattr(torch._C, "_cuda_getDevice", None)
empty_on_current_device: Any = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)


def constant_when_compiled[Function](function: Function) -> Function:
    """torch.compile calls it once, and keeps the result. The public decorator imports the compiler, which is slow."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether a dispatch mode, a torch.func transform, forward-mode autograd or the tracer must see each op."""
    return bool(
        _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def is_in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def profiled_events(profile: Any) -> list[Any]:
    """The profiler's own records. Its public list of events takes tens of times longer to build."""
    return list(profile.profiler.kineto_results.events())


@contextmanager
def poisoned_allocations() -> Iterator[None]:
    """In this mode `torch.empty` fills its memory, so a launch that fails unnoticed cannot return an earlier result."""
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)  # The public switch imports the compiler.
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        torch._C._set_deterministic_algorithms(before[0], warn_only=before[1])


@contextmanager
def stopping_before_ninja(extension: str) -> Iterator[None]:
    """This block ends as soon as `load_inline` has written its sources and its ninja file."""
    from torch.utils import cpp_extension

    def stop(*_: object, **__: object) -> None:
        raise InterruptedError

    cpp_extension.JIT_EXTENSION_VERSIONER.entries.pop(extension, None)  # Otherwise torch would rename the module.
    run_ninja, cpp_extension._run_ninja_build = cpp_extension._run_ninja_build, stop
    try:
        with suppress(InterruptedError):
            yield
    finally:
        cpp_extension._run_ninja_build = run_ninja
