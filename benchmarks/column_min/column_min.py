"""2,040 legal configs, each a compile of its own."""

from explorer import Case, Input, Launch, Output, Params, Problem, ceil_div, require

problem = Problem(
    "column_min",
    axes=["outer", "length", "inner"],
    shapes=[(64, 1024, 1024)],
    arguments={"x": Input("outer", "length", "inner"), "y": Output("outer", "inner")},
    reference=lambda x: x.amin(1),
    tolerance=0,
)

PARAMETERS = {
    "block_size_x": [32, 64, 128, 256],
    "block_size_y": [1, 2, 4, 8, 16],
    "columns_per_thread": [1, 2, 4],
    "unroll_rows": range(1, 11),
    "adjacent_rows": [0, 1],
    "streaming_loads": [0, 1],
}


@problem.variant("column_min.cu", PARAMETERS)
def tiles(case: Case, params: Params) -> Launch:
    require(params.block_size_x * params.block_size_y <= 1024, "a block has 1,024 threads at most")
    return Launch(
        "column_min",
        grid=(ceil_div(case.inner, params.block_size_x * params.columns_per_thread), case.outer),
        block=(params.block_size_x, params.block_size_y),
        args=[case.x, case.y, case.length, case.inner],
    )
