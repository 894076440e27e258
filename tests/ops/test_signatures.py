"""Arguments, return types and errors are torch's. None of this depends on where the tensor is."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from explorer import InputError, ops

X = torch.arange(24.0).view(2, 3, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.sum(input=X, dim=[0, -1], keepdim=True),
        lambda m: m.sum(X, axis=1, keepdims=True),
        lambda m: m.sum(X, np.int64(1), dtype=float),
        lambda m: m.sum(X, torch.Size([0, 1])),
        lambda m: m.sum(X, ()),
        lambda m: m.any(X, ()),
        lambda m: m.argmax(X, keepdim=True),
        lambda m: m.mean(X.int(), dtype=torch.float64),
        lambda m: m.min(X, X.flip(0)),
        lambda m: m.max(X, other=X.flip(0)),
        lambda m: m.max(X[0, 0, 0], -1, True),
        lambda m: m.sum(X, 1, out=torch.empty(0, dtype=torch.float64)),
        lambda m: m.min(X, 1, out=(torch.empty(2, 4), torch.empty(0, dtype=torch.int64))).indices,
        lambda m: m.sum(X * 1j, 1),
        lambda m: m.sum((X * 1j).conj().imag, 1),
        lambda m: m.sum(X.to_sparse()).to_dense(),
        lambda m: m.amin(X.to("meta"), 1),
        lambda m: m.amax(torch.nn.Parameter(X), 1),
    ],
)
def test_results(call):
    found, expected = call(ops), call(torch)
    assert type(found) is type(expected)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("needs_gradient", [False, True])
@pytest.mark.parametrize(
    ("call", "same_words"),
    [
        (lambda m, x: m.sum(x, 3), True),
        (lambda m, x: m.prod(x, -4), True),
        (lambda m, x: m.amin(x, (0, -3)), True),
        (lambda m, x: m.argmax(x[0, 0, 0], 1), True),
        (lambda m, x: m.min(x[:0]), True),
        (lambda m, x: m.amax(x[:0]), True),
        (lambda m, x: m.mean(x.int()), True),
        (lambda m, x: m.sum(x.tolist()), False),
        (lambda m, x: m.sum(x, 1.0), False),
        (lambda m, x: m.sum(x, True), False),
        (lambda m, x: m.argmax(x, (0, 1)), False),
        (lambda m, x: m.min(x, keepdim=True), False),
        (lambda m, x: m.amin(x, 1, dtype=torch.float64), False),
        (lambda m, x: m.amin(x, 1, out=torch.empty(0, dtype=torch.float64)), False),
        (lambda m, x: m.sum(x.clone().requires_grad_(), 1, out=torch.empty(0)), False),
    ],
)
def test_errors(call, same_words, needs_gradient):
    x = X.clone().requires_grad_(needs_gradient)
    ops.sum(x, 1)  # 1.0 and True must not pass for the 1 that is now cached
    with pytest.raises((IndexError, RuntimeError, TypeError)) as torchs:
        call(torch, x)
    with pytest.raises(torchs.type) as ours:
        call(ops, x)
    assert not same_words or str(ours.value) == str(torchs.value)


def test_an_accumulator_is_never_ignored():
    with pytest.raises(InputError, match="did you mean 'fp64'"):
        ops.sum(X, accumulate="f64")
    with pytest.raises(InputError, match="is for the CUDA kernels"):
        ops.sum(X, accumulate="fp64")


def test_importing_ops_loads_no_tuning_or_plotting_library():
    code = "import sys; from explorer import ops; print({'optuna', 'pandas', 'matplotlib'} & set(sys.modules))"
    root = Path(ops.__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "set()\n"
