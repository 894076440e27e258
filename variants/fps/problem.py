"""What farthest point sampling takes and gives, and the inputs that it is checked on."""

from collections.abc import Callable
from functools import partial
from typing import Any

from explorer import Case, Input, Option, Output, Problem, Unavailable, require

from .clouds import DISTRIBUTIONS, damaged
from .reference import farthest_points

MAX_POINTS = 1 << 30
MAX_DIMS = 1 << 16
MAX_RIVAL_SAMPLES = 512


def _requires(case: Case) -> None:
    require(case.samples <= case.points, f"cannot take {case.samples} samples from {case.points} points")
    require(case.points <= MAX_POINTS, f"a cloud can have {MAX_POINTS} points")
    require(case.batch > 0 and case.samples > 0, "there must be a cloud and a sample")


def _whole_clouds(distribution: str, case: Case) -> tuple[Any, None, None]:
    return DISTRIBUTIONS[distribution](case.batch, case.points, case.dims), None, None


def _awkward(case: Case) -> dict[str, Callable[[Case], Any]]:
    others = {name: partial(_whole_clouds, name) for name in DISTRIBUTIONS if name != case.distribution}
    return {"damaged": lambda case: damaged(case.batch, case.points, case.dims), **others}


def _reference(clouds: Any, lengths: Any, starts: Any, case: Case) -> Any:
    return farthest_points(clouds, lengths, starts, case.samples)


def _torch_loop(clouds: Any, lengths: Any, starts: Any, case: Case) -> Any:
    if case.samples > MAX_RIVAL_SAMPLES:
        raise Unavailable(f"past {MAX_RIVAL_SAMPLES} samples, timing it would outlast the search")
    return _reference(clouds, lengths, starts, case)


fps = Problem(
    "fps",
    axes=["batch", "points", "samples"],
    arguments={
        "clouds": Input("batch", "points", "dims"),
        "lengths": Input("batch", dtype="int64", optional=True),
        "starts": Input("batch", dtype="int64", optional=True),
        "indices": Output("batch", "samples", dtype="int64"),
    },
    reference=_reference,
    rivals={"torch loop": _torch_loop},
    shapes=[(16, 4096, 1024)],
    dtypes=["float32", "float16", "bfloat16", "float64"],
    options={"dims": Option(3, range(1, MAX_DIMS + 1)), "distribution": Option("normal", list(DISTRIBUTIONS))},
    inputs=lambda case: _whole_clouds(case.distribution, case),
    awkward=_awkward,
    flops=lambda case: 3 * case.dims * case.batch * case.points * case.samples,
    requires=_requires,
    check_shapes=[(1, 1, 1), (3, 37, 37), (2, 1100, 70)],
)
