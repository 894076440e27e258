"""Exact farthest point sampling: the variants and their launch plans. Untuned shapes try them in this order."""

from explorer import Case, Launch, Params, Plan, Struct, Workspace, Zero, ceil_div, prefer, require

from .problem import fps

WARP = 32
MAX_POINTS_PER_THREAD = 32
MIN_SHARE = 128  # points; a block with fewer only adds to the talk
FULL_SHARE = 2048  # points that make a block's arithmetic outweigh the talk
LARGE_SHARE = 3072  # points that are worth splitting while SMs stand idle
PACKET_BYTES = 16
PACKET_PAYLOAD = 12
BINS_BYTES = 8192  # sizeof(Bins)

ROUND_PARAMS = {
    "block_size": [256, 128, 512, 64],
    "offers_per_warp": [6, 3, 4, 8],
    "offers_per_block": [16, 4, 8, 12, 24, 32],
}
CLUSTER_SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 12, 16]
TILE_SIZES = [4, 8, 2, 1]
GROUP_SIZES = [1, 2, 4, 8, 16, 32]
TEAM_SIZES = [1, 2, 4, 8, 12, 16, 24, 32, 44, 64, 80, 108, 132]


def real_bytes(case: Case) -> int:
    return max(case.itemsize, 4)


def point_bytes(case: Case) -> int:
    return case.dims * real_bytes(case)


def key_bytes(case: Case) -> int:
    return 2 * real_bytes(case)


def round_up(size: int, multiple: int) -> int:
    return ceil_div(size, multiple) * multiple


def batch_of(case: Case) -> Struct:
    return Struct(
        "PPPPiii", case.clouds, case.lengths, case.starts, case.indices, case.batch, case.points, case.samples
    )


def require_registers(case: Case, block_size: int, points_per_thread: int, other_points: int) -> None:
    needed = (points_per_thread + other_points) * (case.dims + 2) * real_bytes(case) // 4 + 24
    fits = points_per_thread <= MAX_POINTS_PER_THREAD and needed <= min(255, 65_536 // block_size)
    require(fits, "a block's points must fit in its registers")


def list_bytes(case: Case, params: Params) -> int:
    return params.offers_per_block * (key_bytes(case) + round_up(point_bytes(case) + 4, key_bytes(case)))


def rounds_constants(case: Case, params: Params, points_per_thread: int, resident: bool) -> dict[str, int]:
    """Checks what the variants that pick in rounds have in common. `shared_bytes` covers RoundsShared."""
    blocks, offers, warps = params.blocks_per_cloud, params.offers_per_block, params.block_size // WARP
    judged_per_warp = ceil_div(offers, warps)
    require(offers <= warps * params.offers_per_warp, "a block offers only what its warps do")
    require(offers % judged_per_warp == 0 and judged_per_warp <= 8, "warps share a block's offers evenly, 8 at most")
    prefer(16 <= blocks * offers <= 2048, "a round needs 16 to 2048 candidates")
    require_registers(case, params.block_size, points_per_thread, judged_per_warp + 2)
    is_spread = case.points <= blocks * LARGE_SHARE or 3 * case.batch * blocks > case.device.sm_count
    prefer(is_spread, "most of the GPU would stand idle")
    if blocks > 1:
        prefer(case.points >= blocks * MIN_SHARE, "too many blocks for so few points")
        has_room = case.batch * blocks <= case.device.sm_count
        prefer(has_room or case.points >= blocks * FULL_SHARE, "the batch fills the GPU with fewer blocks per cloud")

    per_block = 2 * list_bytes(case, params) + round_up(offers, 16) + offers * round_up(point_bytes(case), 16)
    keys = warps * (params.offers_per_warp + 1) + params.block_size
    held = params.block_size * (points_per_thread * point_bytes(case) + 4) if resident else BINS_BYTES
    shared_bytes = blocks * per_block + keys * key_bytes(case) + held + 32
    require(shared_bytes + 16 <= case.device.shared_per_block, "a block's points must fit in its shared memory")
    return {"dims": case.dims, "points_per_thread": points_per_thread, "shared_bytes": shared_bytes}


def resident_constants(case: Case, params: Params) -> dict[str, int]:
    points_per_thread = ceil_div(case.points, params.blocks_per_cloud * params.block_size)
    return rounds_constants(case, params, points_per_thread, resident=True)


def pick_logs(case: Case, params: Params) -> Workspace:
    picks = case.samples + 2 * params.blocks_per_cloud * params.offers_per_block
    return Workspace("logs", case.batch * picks * key_bytes(case))


def team_count(case: Case, params: Params) -> int:
    require(params.blocks_per_cloud <= case.device.sm_count, "a team's blocks must all run at once")
    return min(case.batch, case.device.sm_count // params.blocks_per_cloud)


def grid_plan(kernel: str, case: Case, params: Params, constants: dict[str, int], *more_args: object) -> Plan:
    teams = team_count(case, params)
    channel_packets = params.blocks_per_cloud * ceil_div(list_bytes(case, params), PACKET_PAYLOAD)
    mailboxes = Workspace("mailboxes", teams * (1 + 2 * channel_packets) * PACKET_BYTES)
    launch = Launch(
        kernel,
        grid=(params.blocks_per_cloud, teams),
        block=params.block_size,
        args=[batch_of(case), pick_logs(case, params), Struct("Pi", mailboxes, channel_packets), *more_args],
        shared=constants["shared_bytes"],
        cooperative=params.blocks_per_cloud > 1,
    )
    return Plan([Zero(mailboxes), launch], constants)


def largest_cluster(case: Case) -> int:
    """Only whole data-centre GPUs promise more than 8."""
    if case.device.arch < 90:
        return 1
    return 16 if case.device.arch < 110 and case.device.sm_count >= 114 else 8


def rounds_default(case: Case, sizes: list[int], share: int, resident: bool = True) -> dict[str, int]:
    """As many blocks per cloud as the GPU has room for while each gets `share` points, or as it takes to hold them."""
    sizes = [size for size in sizes if size <= case.device.sm_count] or sizes[:1]
    half_shared = case.device.shared_per_block // 2  # one half for points, one for candidates
    most = min(case.device.sm_count // case.batch, case.points // share)
    fewest = ceil_div(case.points * (point_bytes(case) + real_bytes(case)), half_shared) if resident else 1
    blocks = max((size for size in sizes if size <= most), default=sizes[0])
    blocks = min((size for size in sizes if size >= max(blocks, fewest)), default=sizes[-1])
    candidates = min(half_shared // (3 * (point_bytes(case) + key_bytes(case))), 1200)
    offers = max((count for count in (8, 16) if blocks * count <= candidates), default=4)
    return {"blocks_per_cloud": blocks, "offers_per_block": offers}


def cluster_default(case: Case) -> dict[str, int]:
    return rounds_default(case, [size for size in (1, 2, 4, 8, 16) if size <= largest_cluster(case)], 256)


def grid_default(case: Case) -> dict[str, int]:
    return rounds_default(case, TEAM_SIZES[1:], 512)


def streamed_default(case: Case) -> dict[str, int]:
    tile = max((size for size in TILE_SIZES if size * point_bytes(case) <= 64), default=1)
    block_size = 512 if point_bytes(case) <= 32 else 256
    return rounds_default(case, TEAM_SIZES, 2048, resident=False) | {
        "block_size": block_size,
        "points_per_thread": tile,
    }


def packed_default(case: Case) -> dict[str, int]:
    return {"lanes_per_cloud": min((size for size in GROUP_SIZES if 8 * size >= case.points), default=WARP)}


@fps.variant("cluster.cu", {"blocks_per_cloud": CLUSTER_SIZES, **ROUND_PARAMS}, default=cluster_default, alignment=1)
def cluster(case: Case, params: Params) -> Plan:
    require(params.blocks_per_cloud <= largest_cluster(case), "this GPU has no clusters of that size")
    constants = resident_constants(case, params)
    launch = Launch(
        "sample_in_cluster",
        grid=case.batch * params.blocks_per_cloud,
        block=params.block_size,
        args=[batch_of(case), pick_logs(case, params)],
        shared=constants["shared_bytes"],
        cluster=params.blocks_per_cloud,
    )
    return Plan([launch], constants)


@fps.variant("grid.cu", {"blocks_per_cloud": TEAM_SIZES[1:], **ROUND_PARAMS}, default=grid_default, alignment=1)
def grid(case: Case, params: Params) -> Plan:
    return grid_plan("sample_in_grid", case, params, resident_constants(case, params))


@fps.variant(
    "streamed.cu",
    {"blocks_per_cloud": TEAM_SIZES, **ROUND_PARAMS, "block_size": [512, 256, 1024], "points_per_thread": TILE_SIZES},
    default=streamed_default,
    alignment=1,
)
def streamed(case: Case, params: Params) -> Plan:
    constants = rounds_constants(case, params, params.points_per_thread, resident=False)
    share = round_up(ceil_div(case.points, params.blocks_per_cloud), params.block_size * params.points_per_thread)
    entry_bytes = round_up(point_bytes(case) + real_bytes(case), 16)
    held = team_count(case, params) * params.blocks_per_cloud * share
    copy = Workspace("entries", held * entry_bytes), Workspace("origins", held * 4), Workspace("places", held * 4)
    return grid_plan("sample_streamed", case, params, constants, *copy, share)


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
    prefer(case.points <= 16_384 or point_bytes(case) > 64, "one block is too slow for so large a cloud")
    distances = Workspace("distances", case.batch * case.points * real_bytes(case))
    launch = Launch("sample_from_memory", grid=case.batch, block=params.block_size, args=[batch_of(case), distances])
    return Plan([launch], {"dims": case.dims})
