"""Inputs that have broken other reductions."""

from math import inf, nan

import pytest
import torch
from ops.calls import Call

from explorer import ops


@pytest.mark.parametrize(
    ("name", "elements", "expected"),
    [
        ("argmax", [0, 1, 1, 1], 1),
        ("argmax", [nan, 4.6], 0),
        ("argmax", [4.6, nan, inf, nan], 1),
        ("argmax", [-inf] * 4, 0),
        ("amin", [1, nan], nan),
        ("amin", [inf, inf], inf),
        ("amin", [3e-45, 1.4e-45], 2.0**-149),
    ],
)
def test_ties_nan_infinities_and_denormals(device, name, elements, expected):
    found = getattr(ops, name)(torch.tensor(elements, dtype=torch.float32, device=device))
    assert found.item() == pytest.approx(expected, rel=0, abs=0, nan_ok=True)


def test_the_lowest_index_wins_a_tie_across_blocks(device):
    x = torch.zeros(300_000, device=device)
    x[[299_999, 150_001, 70_003]] = 1
    assert ops.argmax(x).item() == 70_003
    x[[200_000, 100_000]] = nan
    assert ops.argmax(x).item() == 100_000


def test_the_only_candidate_has_index_0(device):
    x = torch.randn(3, 1, 5, device=device)
    for call in (Call("argmax", x, 1), Call("argmin", x.expand(3, 4, 5), 1, {"keepdim": True})):
        call.check()


def test_halves_accumulate_in_float32_unless_told_otherwise(device):
    x = torch.tensor([32000] * 4 + [-32000] * 4, dtype=torch.float16, device=device)
    assert ops.sum(x).item() == 0
    ones = torch.tensor([2048] + [0.75] * 7, dtype=torch.float16, device=device)
    assert ops.sum(ones).item() == 2054
    assert ops.sum(ones, accumulate="native").item() != 2054


def test_the_accumulator_keeps_its_precision_between_passes(device):
    x = torch.full([2, 9, 16], 32000, dtype=torch.float16, device=device)
    x[1] = -32000
    x[1, :, 0] = -31984
    assert ops.sum(x, (0, 2)).tolist() == [16] * 9


def test_a_native_integer_accumulator_wraps_on_any_layout(device):
    x = torch.full([18], 100, dtype=torch.int8, device=device)
    for view in (x[:9], x[::2], x[:9].expand(1, 9)):
        assert ops.sum(view, accumulate="native").item() == 900 - 1024
    assert ops.sum(x[:9].expand(3, 9), accumulate="native").item() == 2700 - 2816


def test_dtype_converts_each_element_first(device):
    x = torch.tensor([60000.0] * 8, dtype=torch.float16, device=device)
    assert ops.sum(x, dtype=torch.float32).item() == 480000
    assert ops.sum(torch.full([9], 1.9, device=device), dtype=torch.int8).item() == 9


@pytest.mark.parametrize("shape", [(70_000, 2, 4), (1, 2, 70_000)])
def test_outer_and_inner_sizes_past_65535(device, shape):
    Call("amin", torch.randn(shape, device=device), 1).check()


def test_empty_axes(device):
    x = torch.ones(2, 0, 3, device=device)
    for name, identity in [("sum", 0), ("prod", 1), ("any", False), ("all", True)]:
        assert getattr(ops, name)(x, 1).tolist() == [[identity] * 3] * 2
    assert ops.mean(x, 1).isnan().all()
    for name in ("amin", "amax", "min", "max", "argmin", "argmax"):
        with pytest.raises(IndexError, match="Expected reduction dim 1 to have non-zero size"):
            getattr(ops, name)(x, 1)
    assert ops.min(x, 2).indices.shape == ops.sum(x, 2).shape == (2, 0)


@pytest.mark.parametrize(
    "view",
    [torch.t, lambda x: x[1:], lambda x: x[:, ::2], lambda x: x[0].expand(9, 11), lambda x: x.unfold(1, 9, 1)],
    ids=["transposed", "offset", "sliced", "expanded", "overlapping"],
)
def test_views_give_what_a_copy_gives(device, view):
    x = view(torch.randint(9, (10, 11), device=device).float())
    Call("sum", x, 1).check()


@pytest.mark.gpu
def test_past_two_billion_elements():
    if torch.cuda.mem_get_info()[0] < 10 << 30:
        pytest.skip("needs 10 GiB")
    x = torch.empty(129, 4096, 4095, device="cuda").uniform_(1, 2)
    x[-1, -1] = 0.5
    assert torch.equal(ops.amin(x, 1), torch.amin(x, 1))
    x[-1, -1, -2] = 0
    assert ops.argmin(x).item() == x.numel() - 2
    assert (ops.min(x, 1).indices[-1] == 4095).all()
