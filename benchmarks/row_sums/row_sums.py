from explorer import Call, Input, Output, Problem, Stream

problem = Problem(
    "row_sums",
    axes=["rows", "columns"],
    shapes=[(8192, 1024)],
    arguments={"x": Input("rows", "columns"), "y": Output("rows")},
    reference=lambda x: x.sum(1),
)
PARAMETERS = {"BLOCK_SIZE": [256, 32, 64, 128, 384, 512, 768, 1024], "lanes": [32, 4, 8, 16], "unroll": range(1, 9)}


@problem.variant("row_sums.cu", PARAMETERS)
def launcher(case, params):
    return Call("row_sums<lanes, unroll>", args=[case.x, case.y, case.rows, case.columns, Stream])
