"""The reductions, with torch's signatures."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from explorer.ops.reduce.recipes import run
from explorer.ops.reduce.reduction import ARITHMETIC, HALVES, SEVERAL_DIMS, WITH_INDICES, Dim
from explorer.ops.reduce.registered import through_dispatcher
from explorer.runtime.dispatch import is_plain


def _arithmetic(name: str) -> Callable[..., Tensor]:
    widens_under_autocast = name != "mean"

    def function(
        input: Tensor,
        dim: Dim = None,
        keepdim: bool = False,
        *,
        dtype: torch.dtype | None = None,
        accumulate: str = "auto",
        out: Tensor | None = None,
        **aliases: Any,
    ) -> Tensor:
        if aliases:
            dim, keepdim = _from_numpy_names(name, dim, keepdim, aliases)
        if out is not None and dtype is None and isinstance(out, Tensor):
            dtype = out.dtype
        elif dtype is None and widens_under_autocast and torch.is_autocast_enabled("cuda"):
            dtype = torch.float32 if input.is_cuda and input.dtype in HALVES else None
        return _reduce(name, input, dim, keepdim, out, dtype, accumulate)

    return _named(function, name, " `accumulate` is auto, native, bf16, fp32 or fp64.")


def _exact(name: str) -> Callable[..., Tensor]:
    def function(
        input: Tensor, dim: Dim = None, keepdim: bool = False, *, out: Tensor | None = None, **aliases: Any
    ) -> Tensor:
        if aliases:
            dim, keepdim = _from_numpy_names(name, dim, keepdim, aliases)
        return _reduce(name, input, dim, keepdim, out)

    return _named(function, name)


def _extreme(name: str) -> Callable[..., Any]:
    along_dim, pair, elementwise = f"{name}.dim", getattr(torch.return_types, name), getattr(torch, name)

    def function(
        input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, out: Any = None, **aliases: Any
    ) -> Any:
        if aliases:
            if "other" in aliases:
                return elementwise(input, out=out, **aliases)
            dim, keepdim = _from_numpy_names(name, dim, keepdim, aliases)
        if dim is None:
            if keepdim:
                raise TypeError(f"{name}() takes keepdim only with a dim")
            return _reduce(name, input, None, False, out)
        if type(dim) is not int and isinstance(dim, Tensor):
            return elementwise(input, dim, out=out)
        values, indices = _reduce(along_dim, input, dim, keepdim, out)
        return pair((values, indices))

    return _named(function, name, " With a dim it returns the values and their indices.")


def _named(function: Callable[..., Any], name: str, more: str = "") -> Callable[..., Any]:
    # torch.compile keeps its compiled versions by code object, and has room for only a few on each.
    function.__code__ = function.__code__.replace(co_name=name, co_qualname=name)
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`torch.{name}`, by a tuned kernel.{more}"
    return function


def _reduce(
    name: str, x: Tensor, dim: Any, keepdim: bool, out: Any, dtype: torch.dtype | None = None, accumulate: str = "auto"
) -> Any:
    if type(dim) is not int and dim is not None:
        if isinstance(dim, (tuple, list)) and name in SEVERAL_DIMS:
            dim = tuple([each if type(each) is int else _integer(name, each) for each in dim])
        else:
            dim = _integer(name, dim)
    result = (run if is_plain(x) else through_dispatcher)(name, x, dim, keepdim, dtype, accumulate)
    if out is None:
        return result
    if name in WITH_INDICES:
        values, indices = out
        return _copied(name, result[0], values), _copied(name, result[1], indices)
    return _copied(name, result, out)


def _integer(name: str, dim: Any) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise TypeError(f"{name.removesuffix('.dim')}(): a dim must be an int, not {type(dim).__name__}")
    return operator.index(dim)


def _from_numpy_names(name: str, dim: Any, keepdim: bool, aliases: dict[str, Any]) -> tuple[Any, bool]:
    for alias in aliases:
        if alias not in ("axis", "keepdims") or (alias == "axis" and dim is not None):
            hint = f"; only {', '.join(ARITHMETIC)} take it" if alias in ("dtype", "accumulate") else ""
            raise TypeError(f"{name}() got an unexpected keyword argument {alias!r}{hint}")
    return aliases.get("axis", dim), aliases.get("keepdims", keepdim)


def _copied(name: str, result: Tensor, out: Tensor) -> Tensor:
    name = name.removesuffix(".dim")
    if not isinstance(out, Tensor):
        raise TypeError(f"{name}(): argument 'out' must be Tensor, not {type(out).__name__}")
    if result.requires_grad or (out.requires_grad and torch.is_grad_enabled()):
        raise RuntimeError(f"{name}(): functions with out=... arguments don't support automatic differentiation")
    if out.dtype != result.dtype or out.device != result.device:
        raise RuntimeError(f"{name}(): out must be {result.dtype} on {result.device}, not {out.dtype} on {out.device}")
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


# These hide Python's own sum, min, max, any and all from the rest of this file.
sum, mean, prod = map(_arithmetic, ARITHMETIC)
amin, amax, argmin, argmax, any, all = map(_exact, ("amin", "amax", "argmin", "argmax", "any", "all"))
min, max = map(_extreme, ("min", "max"))
