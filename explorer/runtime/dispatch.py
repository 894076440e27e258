"""The two ways into an op. A plain eager call goes straight to the kernel, because torch's dispatcher would cost as
much host time as the launch. Everything that torch has to see goes through the registered op:

    _registered = register("twice(Tensor x) -> Tensor", _run, _fake)

    def twice(x):
        return _run(x) if is_plain(x) else _registered(x)
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from explorer.torch_internals import (
    below_autograd,
    enable_single_level_autograd_function,
    forward_grad_enabled,
    is_forward_mode,
    is_intercepted,
)

LIBRARY = torch.library.Library("explorer", "DEF")


def register(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    *,
    vmap: Callable[..., Any] | None = None,
    autograd: Callable[..., Any] | None = None,
) -> Any:
    """Defines `torch.ops.explorer.<name>`. `run` gets real tensors on any device, with any strides, and `fake` gives
    the results' shapes. `vmap` is as for `torch.library.register_vmap`. Without `autograd` the results have no
    gradient. The dispatcher leaves out trailing arguments that equal the schema's defaults."""
    name = schema.partition("(")[0]
    LIBRARY.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    LIBRARY.impl(name, autograd or torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"explorer::{name}", fake, lib=LIBRARY)
    if vmap:
        torch.library.register_vmap(f"explorer::{name}", vmap, lib=LIBRARY)
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.explorer, packet), overload or "default")


def is_plain(tensor: Any) -> bool:
    """Whether this is an ordinary tensor whose memory holds its values, and nothing traces or differentiates it."""
    return not (
        is_dynamo_compiling()  # This comes first, so that torch.compile reads no further.
        or (type(tensor) is not Tensor and type(tensor) is not Parameter)
        or (tensor.requires_grad and is_grad_enabled())
        or is_intercepted()
        or tensor.is_neg()
    )


def is_differentiated(*tensors: Tensor | None) -> bool:
    return is_forward_mode() or (is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors))


def differentiable(function: Any, *arguments: Any) -> Any:
    """Applies a SingleLevelFunction in an op's Autograd kernel. `torch.library.register_autograd` serves neither
    forward mode nor `torch.func`."""
    with enable_single_level_autograd_function():
        return function.apply(*arguments)


def record_again(op: Callable[..., Any], *arguments: Any) -> Any:
    """Calls the op from such a function. An outer torch.func transform has yet to record it, so both modes go on."""
    with torch.enable_grad(), forward_grad_enabled(True), below_autograd():
        return op(*arguments)
