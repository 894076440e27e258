import torch

from explorer import Input, Launch, Output, Problem, require

problem = Problem(
    "my_softmax",
    axes=["rows", "columns"],
    shapes=[(4096, 4096)],
    dtypes=["float32", "float16", "bfloat16"],
    arguments={"x": Input("rows", "columns"), "y": Output("rows", "columns")},
    reference=lambda x: torch.softmax(x.float(), dim=-1),
    rivals={"torch.softmax": lambda x: torch.softmax(x, dim=-1)},
)

PARAMETERS = {
    "block_size": [256, 32, 64, 128, 512, 1024],
    "items_per_thread": [16, 1, 2, 4, 8, 32, 64],
    "vector_width": [4, 1, 2, 8],
}


@problem.variant("my_softmax.cu", PARAMETERS)
def row_in_registers(case, params):
    capacity = params.block_size * params.items_per_thread
    require(capacity >= case.columns, "a row must fit in the block's registers")
    require(capacity <= max(4 * case.columns, 32), "most threads would be idle")
    require(params.vector_width * case.itemsize <= 16, "a load has 16 bytes at most")
    require(params.items_per_thread % params.vector_width == 0, "a thread holds whole vectors")
    require(case.columns % params.vector_width == 0, "a row must be whole vectors")
    packs = case.columns // params.vector_width
    return Launch("softmax", grid=case.rows, block=params.block_size, args=[case.x, case.y, packs])
