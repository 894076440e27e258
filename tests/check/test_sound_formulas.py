"""Formulas as kernels really compute them, in float32, must pass on every input set against a float64 reference."""

import math
import random

import pytest
import torch
from torch.nn import functional as F

from explorer import Input, Output, Problem
from explorer.measure.input_sets import InputSet
from explorer.measure.worker.fixture import first_fault
from explorer.measure.worker.fixtures import Fixtures
from explorer.measure.worker.timer import Timer


def one_pass_norm(x, w):
    mean = x.mean(1, True)
    return (x - mean) * ((x * x).mean(1, True) - mean * mean + 1e-5).rsqrt() * w


def in_turn(x):
    return torch.from_numpy(x.numpy().cumsum(1))


def attention(x, w):
    return (x @ w.T / math.sqrt(x.shape[1])).softmax(1) @ w


def by_fft(x, w):
    return torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(w[:1]), x.shape[1])


# Each has the reference, and the kernel's formula where that is another.
FORMULAS = {
    "sum in turn": (lambda x, w: x.sum(1), lambda x, w: in_turn(x)[:, -1]),
    "total": (lambda x, w: x.sum(), None),
    "mean of columns": (lambda x, w: x.mean(0), None),
    "dot": (lambda x, w: (x * w).sum(1), lambda x, w: in_turn(x * w)[:, -1]),
    "running sum": (lambda x, w: x.cumsum(1), lambda x, w: in_turn(x)),
    "exclusive sum": (lambda x, w: F.pad(x.cumsum(1), (1, -1)), lambda x, w: in_turn(x) - x),
    "product": (lambda x, w: x @ w.T, None),
    "product with relu": (lambda x, w: (x.T @ w)[:64].relu(), None),
    "triangular product": (lambda x, w: (x.T @ w)[:64].triu(), None),
    "difference": (lambda x, w: x - w / 3, None),
    "softmax": (lambda x, w: x.softmax(1), None),
    "log softmax": (lambda x, w: x.log_softmax(1), lambda x, w: x - x.logsumexp(1, True)),
    "attention": (attention, None),
    "layer norm": (lambda x, w: F.layer_norm(x, x.shape[1:]) * w, None),
    "layer norm in one pass": (lambda x, w: F.layer_norm(x, x.shape[1:]) * w, one_pass_norm),
    "rms norm": (lambda x, w: x * ((x * x).mean(1, True) + 1e-6).rsqrt(), None),
    "variance": (lambda x, w: x.var(1), None),
    "cosine": (lambda x, w: F.cosine_similarity(x, w), None),
    "gelu by erf": (lambda x, w: F.gelu(x), lambda x, w: x / 2 * (1 + (x / math.sqrt(2)).erf())),
    "sigmoid by tanh": (lambda x, w: x.sigmoid(), lambda x, w: (x / 2).tanh() / 2 + 0.5),
    "tanh by sigmoid": (lambda x, w: x.tanh(), lambda x, w: 2 * (2 * x).sigmoid() - 1),
    "elu by exp": (lambda x, w: F.elu(x), lambda x, w: x.where(x > 0, x.exp() - 1)),
    "softplus by log": (lambda x, w: F.softplus(x), lambda x, w: x.relu() + (1 + (-x.abs()).exp()).log()),
    "swiglu": (lambda x, w: F.silu(x) * w, None),
    "rotation": (lambda x, w: x * w.cos() - x.roll(1, 1) * w.sin(), None),
    "laplacian": (lambda x, w: x.diff(2), lambda x, w: x[:, 2:] + x[:, :-2] - 2 * x[:, 1:-1]),
    "convolution by fft": (by_fft, None),
    "distances": (
        lambda x, w: torch.cdist(x, w) ** 2,
        lambda x, w: (x * x).sum(1, True) + (w * w).sum(1) - 2 * x @ w.T,
    ),
    "logarithm": (lambda x, w: x.log(), None),
    "quotient": (lambda x, w: x / w, None),
}
MAKERS = {
    "default": None,
    "normal": lambda case: [torch.randn(case.shape) for _ in "xw"],
    "uniform": lambda case: [torch.rand(case.shape) for _ in "xw"],
}


def refusals(reference, formula, maker, dtype, seed):
    rng = random.Random(seed)
    shape = (rng.randint(2, 40), rng.choice([rng.randint(16, 100), rng.randint(100, 1500)]))
    result = reference(torch.ones(shape), torch.ones(shape))
    problem = Problem(
        "formula",
        axes=["rows", "n"],
        dtypes=[dtype],
        arguments={"x": Input("rows", "n"), "w": Input("rows", "n"), "y": Output(*result.shape)},
        reference=lambda x, w: reference(x.double(), w.double()),
        inputs=maker,
    )
    fixtures = Fixtures(problem, problem.case(shape), seed, True, Timer(), 16)
    for name in fixtures.names.every:
        if fixture := fixtures.get(InputSet(name)):
            returned = (formula or reference)(*(fixture.arguments[each].float() for each in "xw"))
            if fault := first_fault(fixture.checks(returned)):
                yield f"{shape} {name}: {fault}"


@pytest.mark.parametrize("name", FORMULAS)
def test_no_sound_formula_is_refused(name):
    for seed, dtype in enumerate(["float32", "bfloat16", "float16"]):
        assert [each for maker in MAKERS.values() for each in refusals(*FORMULAS[name], maker, dtype, seed)] == []


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("maker", MAKERS)
def test_an_error_of_one_percent_is_refused(name, maker):
    reference = FORMULAS[name][0]
    assert any(refusals(reference, lambda x, w: 1.01 * reference(x, w), MAKERS[maker], "float32", 0))


def square(case):
    return torch.randn(case.rows, case.rows)


@pytest.mark.parametrize(
    ("maker", "reference", "formula"),
    [
        (lambda case: torch.rand(case.rows, case.rows).triu(), lambda x: x @ x, lambda x: x.triu() @ x.triu()),
        (lambda case: (x := square(case)) + x.T, lambda x: x @ x, lambda x: x @ x.T),
        (lambda case: square(case).softmax(1), lambda x: x / x.sum(1, True), lambda x: x),
        (lambda case: F.normalize(square(case)), lambda x: F.normalize(x), lambda x: x),
        (lambda case: square(case).sort().values, lambda x: x.cummax(1).values, lambda x: x),
        (None, lambda x: -(1 - x.sigmoid()).log().clamp(min=-100), lambda x: F.softplus(x)),
    ],
)
def test_a_kernel_may_rely_on_the_structure_of_its_inputs_or_be_more_precise(maker, reference, formula):
    arguments = {"x": Input("rows", "rows"), "y": Output("rows", "rows")}
    problem = Problem("formula", axes=["rows"], arguments=arguments, reference=reference, inputs=maker)
    fixtures = Fixtures(problem, problem.case([48]), 0, True, Timer(), 16)
    for fixture in filter(None, (fixtures.get(InputSet(name)) for name in fixtures.names.every)):
        assert first_fault(fixture.checks(formula(fixture.arguments["x"]))) is None
