"""Exact farthest point sampling: the variants and their launch plans. Untuned shapes try them in this order."""

from explorer import Case, Launch, Params, Plan, Struct, Workspace, ceil_div, prefer, require

from .problem import fps
from .rounds import ROUND_PARAMS, TEAM_SIZES, Rounds, blocks_to_hold, default_team, with_offers
from .sizes import WARP, batch_of, key_bytes, point_bytes, real_bytes, registers_per_thread, require_registers, round_up

CLUSTER_SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16]
TILE_SIZES = [4, 8, 2, 1]
GROUP_SIZES = [1, 2, 4, 8, 16, 32]
SORTED_SHARE = 1536  # a block with fewer points does not repay sorting them
BINS_BYTES = 8192  # sizeof(Bins)
NARROW_DIMS = 8  # with more, a box around three of the axes rules out few picks


def largest_cluster(case: Case) -> int:
    """Only whole data-centre GPUs promise more than 8."""
    if case.device.arch < 90:
        return 1
    return 16 if case.device.arch < 110 and case.device.sm_count >= 114 else 8


def cluster_default(case: Case) -> dict[str, int]:
    sizes = [size for size in (1, 2, 4, 8, 16) if size <= largest_cluster(case)]
    return with_offers(case, default_team(case, sizes, 256, resident=True))


@fps.variant("cluster.cu", {"blocks_per_cloud": CLUSTER_SIZES, **ROUND_PARAMS}, default=cluster_default, alignment=1)
def cluster(case: Case, params: Params) -> Plan:
    require(params.blocks_per_cloud <= largest_cluster(case), "this GPU has no clusters of that size")
    rounds = Rounds.in_registers(case, params)
    launch = Launch(
        "sample_in_cluster",
        grid=case.batch * params.blocks_per_cloud,
        block=params.block_size,
        args=[batch_of(case), rounds.logs],
        shared=rounds.shared_bytes,
        cluster=params.blocks_per_cloud,
    )
    return Plan([launch], rounds.constants)


def grid_default(case: Case) -> dict[str, int]:
    return with_offers(case, default_team(case, TEAM_SIZES[1:], 512, resident=True))


@fps.variant("grid.cu", {"blocks_per_cloud": TEAM_SIZES[1:], **ROUND_PARAMS}, default=grid_default, alignment=1)
def grid(case: Case, params: Params) -> Plan:
    return Rounds.in_registers(case, params).grid_plan("sample_in_grid")


def streamed_default(case: Case) -> dict[str, int]:
    tile = max((size for size in TILE_SIZES if size * point_bytes(case) <= 64), default=1)
    team = with_offers(case, default_team(case, TEAM_SIZES, SORTED_SHARE))
    return team | {
        "block_size": 512 if point_bytes(case) <= 32 else 256,
        "offers_per_warp": 4 if team["offers_per_block"] <= 8 else 6,
        "points_per_thread": tile,
    }


@fps.variant(
    "streamed.cu",
    {"blocks_per_cloud": TEAM_SIZES, **ROUND_PARAMS, "block_size": [512, 256, 1024], "points_per_thread": TILE_SIZES},
    default=streamed_default,
    alignment=1,
)
def streamed(case: Case, params: Params) -> Plan:
    prefer(case.dims <= NARROW_DIMS, "sorting by three axes gains nothing in so many dimensions")
    prefer(blocks_to_hold(case) > 1, "one block can keep so few points in registers")
    prefer(case.points >= (params.blocks_per_cloud - 1) * SORTED_SHARE, "too many blocks for so few points")
    rounds = Rounds(case, params, params.points_per_thread, BINS_BYTES)
    share = round_up(ceil_div(case.points, params.blocks_per_cloud), params.block_size * params.points_per_thread)
    held = rounds.team_count() * params.blocks_per_cloud * share
    entries = Workspace("entries", held * round_up(point_bytes(case) + real_bytes(case), 16))
    patches = Workspace("patches", held // (WARP * params.points_per_thread) * 10 * real_bytes(case))
    copy = Struct("PPPPi", entries, Workspace("origins", held * 4), Workspace("places", held * 4), patches, share)
    return rounds.grid_plan("sample_streamed", copy)


def wide_default(case: Case) -> dict[str, int]:
    blocks = default_team(case, TEAM_SIZES, WARP)
    share = ceil_div(case.points, blocks)
    block_size = 256 if share > 128 else 128
    tile = 4 if share >= 4096 and case.itemsize <= 4 else 2 if share > 256 else 1
    offers = 16 if blocks <= 16 else 8 if blocks <= 64 else 4
    return {"blocks_per_cloud": blocks, "block_size": block_size, "offers_per_block": offers, "points_per_thread": tile}


@fps.variant(
    "wide.cu",
    {"blocks_per_cloud": TEAM_SIZES, **ROUND_PARAMS, "points_per_thread": [4, 2, 1], "picks_at_once": [16, 8]},
    default=wide_default,
    alignment=1,
)
def wide(case: Case, params: Params) -> Plan:
    prefer(case.dims > NARROW_DIMS, "points this narrow fit in registers")
    needed = params.picks_at_once * (params.points_per_thread * real_bytes(case) // 4 + 2) + 64
    require(needed <= registers_per_thread(params.block_size), "a thread's sums must fit in its registers")
    rounds = Rounds(case, params, params.points_per_thread, holder_bytes=0, lists_addresses=True)
    tile_points = params.block_size * params.points_per_thread
    tiles_per_block = ceil_div(case.points, params.blocks_per_cloud * tile_points)
    held = rounds.team_count() * params.blocks_per_cloud * tiles_per_block * tile_points
    tiles = Workspace("tiles", held * (point_bytes(case) + real_bytes(case)))
    return rounds.grid_plan("sample_wide", tiles, tiles_per_block)


@fps.variant("registers.cu", {"block_size": [128, 32, 64, 256, 512, 1024]}, alignment=1)
def registers(case: Case, params: Params) -> Plan:
    points_per_thread = ceil_div(case.points, params.block_size)
    require_registers(case, params.block_size, points_per_thread, other_points=1)
    shared = points_per_thread * params.block_size * point_bytes(case)
    scratch = 2 * params.block_size // WARP * key_bytes(case)
    require(shared + scratch <= case.device.shared_per_block, "a block's points must fit in its shared memory")
    launch = Launch(
        "sample_from_registers", grid=case.batch, block=params.block_size, args=[batch_of(case)], shared=shared
    )
    return Plan([launch], {"dims": case.dims, "points_per_thread": points_per_thread})


def packed_default(case: Case) -> dict[str, int]:
    return {"lanes_per_cloud": min((size for size in GROUP_SIZES if 12 * size >= case.points), default=WARP)}


@fps.variant(
    "packed.cu", {"block_size": [128, 64, 256], "lanes_per_cloud": GROUP_SIZES}, default=packed_default, alignment=1
)
def packed(case: Case, params: Params) -> Plan:
    points_per_thread = ceil_div(case.points, params.lanes_per_cloud)
    require_registers(case, params.block_size, points_per_thread, other_points=1)
    blocks = ceil_div(case.batch * params.lanes_per_cloud, params.block_size)
    launch = Launch("sample_packed", grid=blocks, block=params.block_size, args=[batch_of(case)])
    return Plan([launch], {"dims": case.dims, "points_per_thread": points_per_thread})


@fps.variant("memory.cu", {"block_size": [1024, 512, 256, 128]}, alignment=1)
def memory(case: Case, params: Params) -> Plan:
    # On a large cloud a single trial takes seconds, and the other variants are hundreds of times faster.
    prefer(case.points * case.dims <= 3 * 16_384, "one block is too slow for so large a cloud")
    distances = Workspace("distances", case.batch * case.points * real_bytes(case))
    launch = Launch("sample_from_memory", grid=case.batch, block=params.block_size, args=[batch_of(case), distances])
    return Plan([launch], {"dims": case.dims})
