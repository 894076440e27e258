import torch

from explorer import Input, Launch, Output, Plan, Problem, Symbol, ceil_div, require


def side(case):
    return 2 * case.radius + 1


def convolved(image, weights):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return torch.nn.functional.conv2d(image[None, None], weights[None, None], padding="same")[0, 0]


problem = Problem(
    "stencil",
    axes=["height", "width"],
    shapes=[(4096, 4096)],
    options={"radius": [3, 1, 2, 5, 7]},
    arguments={"image": Input("height", "width"), "weights": Input(side, side), "result": Output("height", "width")},
    reference=lambda image, weights: convolved(image.double(), weights.double()),
    rivals={"conv2d": convolved},
)

PARAMETERS = {"block": [(32, 8), (32, 4), (64, 2), (64, 4), (128, 1), (128, 2)], "rows_per_thread": [4, 1, 2, 8, 16]}


@problem.variant("stencil.cu", PARAMETERS)
def tiled(case, params):
    tile_width, tile_height = params.block[0], params.block[1] * params.rows_per_thread
    staged = (tile_width + 2 * case.radius) * (tile_height + 2 * case.radius)
    require(4 * staged <= 48 << 10, "the tile must fit in 48 KB")
    grid = ceil_div(case.width, tile_width), ceil_div(case.height, tile_height)
    launch = Launch("stencil", grid=grid, block=params.block, args=[case.image, case.result, case.height, case.width])
    return Plan([Symbol("weights", case.weights), launch], {"radius": case.radius})
