"""The matrix product as a problem: c = activation(a @ b + bias)."""

from typing import Any

from explorer import Case, Input, Output, Problem, require

ACTIVATIONS = ["none", "relu", "gelu", "swiglu"]  # The kernels number them in this order.
LARGEST_SIZE = 1 << 26


def a_has_k_inner(case: Case) -> bool:
    return case.layout[0] == "n"


def b_has_k_inner(case: Case) -> bool:
    return case.layout[1] == "t"


def halves(case: Case) -> int:
    return 2 if case.activation == "swiglu" else 1


def columns(case: Case) -> int:
    """The output's columns. With SwiGLU, `n` counts gate and up together."""
    return case.n // halves(case)


def requires(case: Case) -> None:
    require(case.n % halves(case) == 0, "swiglu needs as many gate columns as up columns, so an even n")
    require(max(case.m, case.n, case.k) <= LARGEST_SIZE, "m, n and k can each be 2^26 at most")


def inputs(case: Case) -> dict[str, Any]:
    """The sums come out near 1, where the activations bend."""
    import torch

    b = torch.randn(problem.tensors["b"].shape(case), dtype=case.torch_dtype).mul_(max(case.k, 1) ** -0.5)
    return {"b": b} if case.biased else {"b": b, "bias": None}


def by_torch(a: Any, b: Any, bias: Any, case: Case) -> Any:
    from torch.nn import functional

    sums = functional.linear(a if a_has_k_inner(case) else a.T, b if b_has_k_inner(case) else b.T, bias)
    if case.activation == "swiglu":
        return functional.silu(sums[:, : columns(case)]) * sums[:, columns(case) :]
    return sums if case.activation == "none" else getattr(functional, case.activation)(sums)


def in_float32(a: Any, b: Any, bias: Any, case: Case) -> Any:
    return by_torch(a.float(), b.float(), None if bias is None else bias.float(), case)


problem = Problem(
    "matmul",
    axes=["m", "n", "k"],
    shapes=[(16, 4096, 4096)],
    dtypes=["bfloat16", "float16"],
    # A layout has a letter for a and one for b: t where that matrix is stored transposed. A Linear layer's is nt.
    options={"layout": ["nt", "nn", "tn", "tt"], "biased": [False, True], "activation": ACTIVATIONS},
    arguments={
        "a": Input(lambda case: (case.m, case.k) if a_has_k_inner(case) else (case.k, case.m)),
        "b": Input(lambda case: (case.n, case.k) if b_has_k_inner(case) else (case.k, case.n)),
        "bias": Input(lambda case: case.n * case.biased, optional=True),
        "c": Output("m", columns),
    },
    inputs=inputs,
    reference=in_float32,
    rivals={"torch": by_torch},
    flops=lambda case: 2 * case.m * case.n * case.k,
    requires=requires,
    check_shapes=[(1, 2, 1), (5, 136, 200), (139, 278, 77), (200, 264, 136), (3, 10, 0)],
    borrows_within=0.3,  # A tile that fills the GPU at one size leaves it half idle at the next.
)
