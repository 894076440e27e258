import numpy as np
import pytest
import torch

from explorer.catalog import find_problem
from explorer.measure.worker.makers import recipes

FPS = find_problem("fps")


def by_definition(points, start, samples):
    """One cloud, in scalar arithmetic."""
    finite = [i for i in range(len(points)) if np.isfinite(points[i]).all()]
    nearest = dict.fromkeys(finite, np.inf)
    rest = [i for i in range(len(points)) if i not in finite and i != start]
    picks = [start][: len(points)]
    while picks and len(picks) < min(samples, len(points)):
        if nearest.pop(picks[-1], None) is not None:
            for i in nearest:
                squares = [offset * offset for offset in points[i] - points[picks[-1]]]
                total = (squares[0] + squares[2]) + squares[1] if len(squares) == 3 else sum(squares[1:], squares[0])
                nearest[i] = min(nearest[i], total)
        picks.append(max(nearest, key=nearest.get) if nearest else rest.pop(0))
    return picks + [-1] * (samples - len(picks))


@pytest.mark.parametrize(("dtype", "dims"), [("float32", 3), ("float64", 3), ("bfloat16", 2), ("float32", 5)])
def test_the_reference_follows_the_definition_on_every_input_set(dtype, dims):
    case = FPS.case((2, 72, 70), dtype, {"dims": dims})
    for name, recipe in recipes(FPS, case).items():
        clouds, lengths, starts = recipe.make(FPS, case, "cpu", seed=1).values()
        wide = (clouds if dtype == "float64" else clouds.float()).numpy()
        expected = [
            by_definition(wide[i][: 72 if lengths is None else lengths[i]], 0 if starts is None else int(starts[i]), 70)
            for i in range(2)
        ]
        assert FPS.reference(clouds, lengths, starts, case).tolist() == expected, name


def test_the_grid_tells_the_orders_of_summation_apart():
    case = FPS.case((1, 1000, 200), options={"distribution": "grid"})
    clouds = FPS.inputs(case)[0]
    swapped = clouds[..., [0, 2, 1]]
    assert not torch.equal(FPS.reference(clouds, None, None, case), FPS.reference(swapped, None, None, case))
