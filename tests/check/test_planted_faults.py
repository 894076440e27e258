"""A default sweep must catch each planted fault, and refuse no sound kernel."""

import random
import sys
from pathlib import Path

import cloudpickle
import pytest
import torch
from torch.nn import functional
from user_files import sweep

import explorer
from explorer import InPlace, Input, Launch, Output, Problem, Scalar

FAULTS = ["none", "tail", "head", "constant", "argument", "identity", "overflow"]
X, Y, ROW = Input("rows", "n"), Output("rows", "n"), Output("rows")
INDICES = Input("rows", "n", dtype="int64")


def kernel(name, faults, reference, arguments=None, dtype="float32", inputs=None, length=3000):
    fields = {"arguments": arguments or {"x": X, "y": ROW}, "reference": reference, "inputs": inputs}
    return pytest.param(name, faults.split(), fields | {"dtypes": [dtype]}, length, id=f"{name}-{dtype}-{length}")


def uniform(case):
    return torch.rand(case.rows, case.n)


def causal(x):
    return (x / 8).masked_fill(torch.ones_like(x, dtype=torch.bool).triu(1), -1e9)


def huge_column(x):
    return torch.cat([x[:, :1] * 1e9, x[:, 1:] * 2], 1)


def segments(x, ends):
    totals = functional.pad(x.double().flatten().cumsum(0), (1, 0))[ends]
    return totals - functional.pad(totals, (1, -1))


def softmax(x, temperature):
    return torch.softmax(x.double() / temperature, 1)


SOFTMAX = {"x": X, "temperature": Scalar(1.0), "y": Y}
NORM = {"x": X, "gain": Input("n"), "eps": Scalar(1e-5), "y": Y}
GRAM = {"x": X, "w": X, "alpha": Scalar(1.0), "y": Output("rows", "rows")}
KERNELS = [
    kernel("row_sum", "tail head identity", lambda x: x.double().sum(1)),
    kernel("row_sum", "tail head", lambda x: x.double().sum(1), inputs=uniform, length=40_000),
    kernel("row_sum", "tail head", lambda x: x.double().sum(1), dtype="bfloat16", inputs=uniform),
    kernel("row_max", "tail head identity", lambda x: x.amax(1), dtype="float16"),
    kernel("row_max", "tail head identity", lambda x: x.float().amax(1), dtype="float8_e4m3fn"),
    kernel(
        "row_max",
        "tail head identity",
        lambda x: x.amax(1),
        dtype="int32",
        inputs=lambda case: torch.randint(-50, 50, case.shape),
    ),
    kernel("row_min", "tail head identity", lambda x: x.amin(1), dtype="uint8"),
    kernel("row_any", "tail head identity", lambda x: x.any(1), dtype="bool"),
    kernel("row_argmax", "tail head identity", lambda x: x.argmax(1), {"x": X, "y": Output("rows", dtype="int64")}),
    kernel("softmax", "tail head argument identity overflow", softmax, SOFTMAX),
    kernel("softmax", "identity overflow", softmax, SOFTMAX, inputs=lambda case: torch.randn(case.shape), length=300),
    kernel("max_gap", "tail head", lambda x, w: (x - w).abs().amax(1), {"x": X, "w": X, "y": ROW}),
    kernel(
        "masked_max",
        "tail head",
        lambda x, keep: x.masked_fill(~keep, -1e9).amax(1),
        {"x": X, "keep": Input("rows", "n", dtype="bool"), "y": ROW},
    ),
    kernel(
        "descend",
        "argument constant",
        lambda y, x, rate: y - rate * x,
        {"y": InPlace("rows", "n"), "x": X, "rate": Scalar(1e-6)},
    ),
    kernel(
        "scale_columns",
        "head argument",
        lambda x, w: x if w is None else x * w,
        {"x": X, "w": Input("n", optional=True), "y": Y},
        inputs=lambda case: {"w": torch.logspace(-8, 4, case.n)},
    ),
    kernel("softmax", "tail argument overflow", softmax, SOFTMAX, "bfloat16"),
    kernel(
        "layer_norm",
        "tail head constant argument",
        lambda x, gain, eps: functional.layer_norm(x.double(), gain.shape, gain.double(), None, eps),
        NORM,
        length=700,
    ),
    kernel("running_sum", "tail head identity", lambda x: x.double().cumsum(1), {"x": X, "y": Y}),
    kernel("gram", "tail head argument", lambda x, w, alpha: alpha * x.double() @ w.double().T, GRAM),
    kernel("gram", "tail head argument", lambda x, w, alpha: alpha * x.double() @ w.double().T, GRAM, "bfloat16"),
    kernel("gelu", "tail constant", lambda x: functional.gelu(x.double()), {"x": X, "y": Y}),
    kernel("softplus_sum", "overflow", lambda x: functional.softplus(x.double()).sum(1)),
    kernel("causal_scores", "constant", causal, {"x": X, "y": Y}),
    kernel(
        "add_mask",
        "constant",
        lambda x, mask: x + mask,
        {"x": X, "mask": X, "y": Y},
        inputs=lambda case: {"mask": -1e4 * (torch.rand(case.shape) < 0.9)},
    ),
    kernel("huge_column", "constant", huge_column, {"x": X, "y": Y}, length=4),
    kernel(
        "smooth",
        "tail head constant",
        lambda x: functional.pad(x.double(), (1, 1)).diff(2),
        {"x": X, "y": Y},
    ),
    kernel(
        "decay",
        "tail constant argument",
        lambda y, x, steps, negate: y / 2**steps + (-x if negate else x),
        {"y": InPlace("rows", "n"), "x": X, "steps": Scalar(3), "negate": Scalar(False)},
    ),
    kernel(
        "gather_sum",
        "tail head",
        lambda table, index: table.double()[index].sum(1),
        {"table": Input(7), "index": INDICES, "y": ROW},
        inputs=lambda case: {"index": torch.randint(7, case.shape)},
    ),
    kernel(
        "unpermute",
        "tail argument",
        lambda x, order: x.scatter(1, order, x),
        {"x": X, "order": INDICES, "y": Y},
        inputs=lambda case: {"order": torch.rand(case.shape).argsort(1)},
    ),
    kernel(
        "segment_sum",
        "tail head",
        segments,
        {"x": X, "ends": Input("rows", dtype="int64"), "y": ROW},
        inputs=lambda case: {"ends": torch.randint(case.rows * case.n, [case.rows]).sort().values},
    ),
]


def planted(name, faults, fields):
    problem = Problem(name, axes=["rows", "n"], **fields)
    source = Path(f"{name}.cu")  # Each dtype compiles only the kernel that it suits.
    head, *kernels = Path(__file__).with_name("planted.cu").read_text().split("__global__ void ")
    source.write_text(head + "__global__ void " + next(each for each in kernels if each.startswith(f"{name}(")))

    @problem.variant(source.resolve(), {"planted": ["none", *faults]})
    def simple(case, params):
        arguments = [getattr(case, each) for each in fields["arguments"]]
        return Launch(name, grid=2, block=32, args=[*arguments, case.rows, case.n, FAULTS.index(params.planted)])

    return problem


@pytest.mark.parametrize(("name", "faults", "fields", "length"), KERNELS)
def test_every_fault_is_caught_and_the_sound_kernel_wins(name, faults, fields, length, device, seed=0):

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    rng = random.Random(f"{name}{seed}")
    shape = (rng.randint(8, 12), rng.randint(length, 2 * length))
    (standing,) = sweep(planted(name, faults, fields), device, shapes=[shape], seed=rng.randrange(1000), fresh=True)
    trials = explorer.load()
    trials = trials[(trials.run_id == standing.winner.run_id) & (trials.phase != "rival")]
    refused = {params.split('"')[3] for params in trials[trials.status == "wrong"].params}
    assert refused == set(faults)
    assert standing.winner.config.params == {"planted": "none"} and "fails_at" not in standing.winner.extras
    assert [rival.status for rival in standing.rivals] == ["ok"]
