"""The 256-bin histogram of bytes: the problems, their variants and the launch plan."""

from typing import Any

from explorer import (
    Case,
    Input,
    Launch,
    Option,
    Output,
    Params,
    Plan,
    Problem,
    Struct,
    Workspace,
    Zero,
    ceil_div,
    require,
)

from .data import (
    BINS,
    DISTRIBUTIONS,
    equal_bytes,
    exact_counts,
    exact_row_counts,
    timed_bytes,
    timed_rows,
    uniform_bytes,
)
from .rivals import bincount, cub

WARP = 32
SECTOR_BYTES = 32
LINE_BYTES = 128
MOST_ROWS = 65_535
LONGEST_PERIOD = 1 << 30
SHORT_LENGTH = 1 << 24  # below this, a count fits a 32-bit ticket
MOST_BYTES_PER_BLOCK = 1 << 31  # with a tile to spare, this fits a block's 32-bit counters

histogram = Problem(
    "histogram",
    axes=["length"],
    shapes=[(10_485_760,)],
    dtypes=["uint8"],
    options={"distribution": Option("uniform", list(DISTRIBUTIONS)), "contention": Option(0, range(101))},
    arguments={"x": Input("length"), "counts": Output(BINS, dtype="int64")},
    inputs=timed_bytes,
    awkward={"all 255": equal_bytes, "uniform": uniform_bytes},
    reference=exact_counts,
    rivals={"torch.bincount": bincount, "CUB": cub},
    check_shapes=[(0,), (1,), (17,), (4096,), (600_011,)],
)

# A histogram for each row, of the first `run` bytes in every `period`. It serves batches and views with gaps.
histogram_rows = Problem(
    "histogram_rows",
    family="histogram/rows",
    axes=["length"],
    shapes=[(1_048_576,)],
    dtypes=["uint8"],
    options={
        "rows": Option(16, range(1, MOST_ROWS + 1)),
        "period": Option(1, range(1, LONGEST_PERIOD + 1)),
        "run": Option(1, range(1, LONGEST_PERIOD + 1)),
    },
    arguments={"x": Input("rows", "length"), "counts": Output("rows", BINS, dtype="int64")},
    inputs=timed_rows,
    reference=exact_row_counts,
    requires=lambda case: require(case.run <= case.period, "a run must fit in its period"),
    check_shapes=[(0,), (17,), (40_011,)],
)

SHARED_PARAMS: dict[str, list[Any]] = {
    "block_size": [1024, 256, 512, 768],
    "unroll": [2, 1, 3, 4, 6, 8],
    "load_bytes": [16, 4, 8],
    "blocks_per_sm": [1, 2, 4, 8, 16, 32, 64],
    "even_tiles": [True, False],
    "zeroing": ["tickets", "memset"],
}
# The usual hand-written kernel. As the first variant's default, it is what a report measures the gain of tuning from.
CLASSIC: dict[str, Any] = {"block_size": 512, "unroll": 1, "blocks_per_sm": 2, "even_tiles": False, "zeroing": "memset"}


def tiling(case: Case, params: Params, rows: int) -> tuple[int, int]:
    """A row's blocks, and the bytes in a tile. Even tiles shrink until every block gets the same number of them."""
    blocks = max(
        ceil_div(case.device.sm_count * params.blocks_per_sm, rows), ceil_div(case.length, MOST_BYTES_PER_BLOCK)
    )
    one_load_each = params.block_size * params.load_bytes
    tile_bytes = one_load_each * params.unroll
    if params.even_tiles:
        tiles = blocks * max(ceil_div(case.length, blocks * tile_bytes), 1)
        tile_bytes = max(ceil_div(case.length, tiles * LINE_BYTES) * LINE_BYTES, one_load_each)
    return max(min(blocks, ceil_div(case.length, tile_bytes)), 1), tile_bytes


def count_bytes(case: Case, params: Params, layout: str) -> Plan:
    require(params.block_size >= BINS and params.block_size % WARP == 0, "a block is 8 or more whole warps")
    require(params.zeroing in SHARED_PARAMS["zeroing"], "zeroing is tickets or memset")
    rows, period, run = (int(case.options.get(name, 1)) for name in ("rows", "period", "run"))
    blocks, tile_bytes = tiling(case, params, rows)
    is_short = case.length < SHORT_LENGTH

    def launch(totals: str, fields: Struct) -> Launch:
        args = [case.x, case.length, tile_bytes, Struct("ii", period, run), fields]
        return Launch(f"count_bytes<{layout}, {totals}>", grid=(blocks, rows), block=params.block_size, args=args)

    constants = {"index_t": "int32" if is_short else "int64", "has_gaps": run < period}
    if params.zeroing == "memset":
        return Plan([Zero(case.counts), launch("AddToZeroed", Struct("P", case.counts))], constants)
    if blocks == 1:
        return Plan([launch("Stores", Struct("P", case.counts))], constants)
    require(blocks <= 1 << 16, "a ticket counts 65,536 blocks at most")
    ticket, ticket_bytes = ("unsigned", 4) if is_short and blocks <= 1 << 8 else ("unsigned long long", 8)
    tickets = Workspace("tickets", rows * BINS * ticket_bytes // SECTOR_BYTES * LINE_BYTES, zeroed=True)
    return Plan([launch(f"LastStores<{ticket}>", Struct("PP", case.counts, tickets))], constants)


def warps(case: Case, params: Params) -> Plan:
    require(params.block_size % (params.warps_per_histogram * WARP) == 0, "groups of warps must fill the block")
    return count_bytes(case, params, "Warps")


def lanes(case: Case, params: Params) -> Plan:
    return count_bytes(case, params, "Lanes")


def lanes_default(case: Case) -> dict[str, int]:
    return {"blocks_per_sm": 1 if case.length < SHORT_LENGTH else 2}


for problem in (histogram, histogram_rows):
    warps_params = {"warps_per_histogram": [1, 2, 4, 8, 16, 32], **SHARED_PARAMS}
    problem.variant("warps.cu", warps_params, default=CLASSIC, alignment=1)(warps)
    problem.variant("lanes.cu", SHARED_PARAMS, default=lanes_default, alignment=1)(lanes)
