import ctypes

import pytest
import torch

from explorer import Plan, Workspace, Zero
from explorer.measure.worker import comparison
from explorer.measure.worker.buffers import Checksum
from explorer.measure.worker.comparison import Expected
from explorer.measure.worker.workspaces import GuardedWorkspaces

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("wanted", "got", "tolerance", "passes"),
    [
        ([1.0, NAN, INF], [1.0, NAN, INF], 0, True),
        ([1.0, NAN, INF], [1.00001, NAN, INF], None, True),
        ([1.0, 2.0], [1.0, NAN], 1e9, False),
        ([1.0, NAN], [1.0, 2.0], 1e9, False),
        ([1.0, INF], [50.0, INF], None, False),
        ([1e-7, 2e-7], [0.0, 0.0], None, False),
        ([1e-40], [0.0], 0, False),
        ([2**60], [2**60 + 1], 0.5, False),
    ],
)
def test_what_passes(wanted, got, tolerance, passes):
    assert bool(Expected("y", torch.tensor(wanted), tolerance).mismatched(torch.tensor(got))) != passes


@pytest.mark.parametrize("seed", range(8))
def test_the_first_bad_index_is_found_across_chunks(monkeypatch, seed):
    monkeypatch.setattr(comparison, "_CHUNK", 7)
    torch.manual_seed(seed)
    wanted = torch.randint(100, (3, 4, 5))
    got = wanted.clone()
    got.view(-1)[torch.randperm(60)[:3]] += 1
    first = (got != wanted).nonzero()[0].tolist()
    right = wanted[tuple(first)].item()
    assert (
        Expected("y", wanted, None).describe_mismatch(got)
        == f"y{first} is {right + 1}, expected {right} (3 of 60 differ)"
    )


@pytest.mark.parametrize("length", [1, 1023, 5000])
@pytest.mark.parametrize("change", [torch.Tensor.neg_, lambda x: x[0].add_(1), lambda x: x[-1].add_(1)])
def test_a_checksum_sees_a_change_anywhere(length, change):
    x = torch.arange(1.0, length + 1, dtype=torch.float64)
    checksum = Checksum(x)
    assert not checksum.changed()
    change(x)
    assert checksum.changed()


def test_the_plans_of_a_run_off_share_the_largest_workspace_of_each_kind():
    plans = [Plan([Zero(Workspace("w", size, zeroed))]) for size in (8, 4096, 64) for zeroed in (False, True)]
    shared = GuardedWorkspaces(plans, "cpu", guard=16)
    shared.poison(0xFF)
    scratch, zeroed = ({shared.addresses(plan)["w"] for plan in plans[start::2]} for start in (0, 1))
    assert [ctypes.string_at(address, 4096) for address in (*scratch, *zeroed)] == [b"\xff" * 4096, bytes(4096)]
