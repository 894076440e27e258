import pytest
import torch

from explorer import InPlace, Input, Output, Problem
from explorer.model.floor import floor_of


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"x": Input("n"), "y": Output()}, ("plain read", 4000)),
        ({"x": Input("n"), "w": Input("n", 2), "y": Output("n")}, ("plain copy", 12000)),
        ({"x": InPlace("n"), "mask": Input("n", 9, optional=True)}, ("plain copy", 8000)),
        ({"y": Output("n")}, None),
    ],
)
def test_the_floor_moves_the_largest_tensors(arguments, expected):
    problem = Problem("p", axes=["n"], arguments=arguments, reference=print)
    floor = floor_of(problem, problem.case(1000))
    assert (floor and (floor.name, floor.nbytes)) == expected


@pytest.mark.gpu
@pytest.mark.parametrize("written", [100_000, 12_004, 300_000])
def test_the_plain_copy_writes_its_whole_target_and_no_more(written):
    from explorer.measure.gpu.timer import GpuTimer

    memory = torch.full([written + 8], -1, dtype=torch.int32, device="cuda")
    copy = GpuTimer(0).floor(torch.arange(100_000, dtype=torch.int32, device="cuda"), memory[4:-4])
    memory.fill_(-1)
    copy()
    assert (memory[4:-4] >= 0).all() and (memory == -1).sum() == 8
