"""The floor and the roofline of problems that count FLOPs."""

import json
import re

import pytest
from report.synthetic import finalist, rival

from explorer.report.page import render
from explorer.report.roofline import rooflines
from explorer.results.standing import standings
from explorer.sweeps.summary import CaseResult, summary


def product(m, time_us, read_us, dtype="bfloat16", **others):
    """A product of m by 4096 by 4096, whose plain read moves the weights alone."""
    weights = 2 * 4096 * 4096
    case = {"columns": m, "dtype": dtype, "flops": 2.0 * m * 4096 * 4096, "bytes_moved": weights + 4 * m * 4096}
    read = rival("plain read", read_us, **case | {"bytes_moved": weights})
    return [finalist(time_us, **case | others), rival("torch", 1.1 * time_us, **case), read]


@pytest.mark.parametrize(
    ("rows", "floor_us", "is_compute_bound"),
    [
        (product(4096, 180.0, 14.0), 175.6, True),
        (product(1, 19.0, 14.0), 14.0, False),
        (product(4096, 2600.0, 14.0, "float32"), 2058, True),
        (product(4096, 2600.0, 14.0, "int32"), 3.8 + 3 * 10.2, False),
        (product(4096, 700.0, 14.0, extra={"hardware": {"arch": 80, "sm_count": 108}}), 444.5, True),
    ],
)
def test_the_floor_is_the_longer_of_the_bytes_and_the_flops(rows, floor_us, is_compute_bound):
    (standing,) = standings(rows)
    assert standing.floor_us == pytest.approx(floor_us, rel=1e-3) and standing.is_compute_bound == is_compute_bound


def test_the_summary_and_the_page_give_the_share_of_the_peak():
    rows = product(4096, 195.1, 14.0)
    text = summary(CaseResult(rows[0].case, rows[:1], 0, standings(rows)[0], {}, {}))
    assert "704 TFLOP/s, 90.0% of the speed of a kernel at the peak of 800 TFLOP/s" in text
    assert "longer than a kernel at the peak of 800 TFLOP/s, the most that is left to gain" in render(rows)


def test_the_roofline_puts_each_case_under_its_own_roof():
    rows = product(1, 28.0, 14.0) + product(4096, 343.6, 14.0)
    (roofline,) = rooflines(standings(rows))
    assert roofline.ridge == pytest.approx(800 / 2.397, rel=1e-3)
    tips = [json.loads(each) for each in re.findall(r"data-tip='([^']*of the roof[^']*)'", render(rows))]
    winners = {figures for figures, label, _ in tips if label.startswith("folded")}
    assert winners == {
        "1.2 TFLOP/s at 1 FLOPs a byte, 50.0% of the roof",
        "400 TFLOP/s at 1,365 FLOPs a byte, 50.0% of the roof",
    }
