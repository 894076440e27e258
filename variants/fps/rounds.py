"""What the plans of the variants that pick in rounds (rounds.cuh) have in common."""

from explorer import Case, Launch, Params, Plan, Struct, Workspace, Zero, ceil_div, prefer, require

from .sizes import WARP, batch_of, key_bytes, point_bytes, real_bytes, require_registers, round_up

# A block's share of a cloud, in coordinates.
MIN_SHARE = 128 * 3  # a block with fewer only adds to the talk
FULL_SHARE = 2048 * 3  # these make a block's arithmetic outweigh the talk
LARGE_SHARE = 3072 * 3  # these are worth splitting while SMs stand idle
PACKET_BYTES = 16
PACKET_PAYLOAD = 12
ADDRESS_BYTES = 8

ROUND_PARAMS = {
    "block_size": [256, 128, 512, 64],
    "offers_per_warp": [6, 3, 4, 8],
    "offers_per_block": [16, 4, 8, 12, 24, 32],
}
TEAM_SIZES = [1, 2, 4, 8, 12, 16, 24, 32, 44, 64, 80, 108, 132]


def coordinates(case: Case) -> int:
    """Of one cloud. Below three axes, a point's work is mostly not its arithmetic."""
    return case.points * max(case.dims, 3)


class Rounds:
    """Checks a config, and sizes what it needs. Candidates carry their point, or with `lists_addresses` its address."""

    def __init__(
        self, case: Case, params: Params, points_per_thread: int, holder_bytes: int, lists_addresses: bool = False
    ) -> None:
        self.case, self.params = case, params
        blocks, offers, warps = params.blocks_per_cloud, params.offers_per_block, params.block_size // WARP
        judged_per_warp = ceil_div(offers, warps)
        require(offers <= warps * params.offers_per_warp, "a block offers only what its warps do")
        is_even = offers % judged_per_warp == 0 and judged_per_warp <= 8
        require(is_even, "warps share a block's offers evenly, 8 at most")
        prefer(16 <= blocks * offers <= 2048, "a round needs 16 to 2048 candidates")
        if not lists_addresses:
            require_registers(case, params.block_size, points_per_thread, judged_per_warp + 2)
        is_small = coordinates(case) <= blocks * LARGE_SHARE or case.points <= blocks * 2 * WARP
        prefer(is_small or 3 * case.batch * blocks > case.device.sm_count, "most of the GPU would stand idle")
        if blocks > 1:
            prefer(coordinates(case) >= blocks * MIN_SHARE, "too many blocks for so few points")
            is_busy = case.batch * blocks <= case.device.sm_count or coordinates(case) >= blocks * FULL_SHARE
            prefer(is_busy, "the batch fills the GPU with fewer blocks per cloud")

        listed_bytes = ADDRESS_BYTES if lists_addresses else point_bytes(case)
        self.list_bytes = offers * (key_bytes(case) + round_up(listed_bytes + 4, key_bytes(case)))
        per_block = 2 * self.list_bytes + round_up(offers, 16) + offers * round_up(listed_bytes, 16)
        keys = warps * (params.offers_per_warp + 1) + params.block_size
        self.shared_bytes = blocks * per_block + keys * key_bytes(case) + holder_bytes + 32  # covers RoundsShared
        fits = self.shared_bytes + 16 <= case.device.shared_per_block
        require(fits, "a block's points must fit in its shared memory")
        self.constants = {
            "dims": case.dims,
            "points_per_thread": points_per_thread,
            "shared_bytes": self.shared_bytes,
            "lists_addresses": lists_addresses,
        }
        self.logs = Workspace("logs", case.batch * (case.samples + 2 * blocks * offers) * key_bytes(case))

    @classmethod
    def in_registers(cls, case: Case, params: Params) -> "Rounds":
        points_per_thread = ceil_div(case.points, params.blocks_per_cloud * params.block_size)
        return cls(case, params, points_per_thread, params.block_size * (points_per_thread * point_bytes(case) + 4))

    def team_count(self) -> int:
        require(self.params.blocks_per_cloud <= self.case.device.sm_count, "a team's blocks must all run at once")
        return min(self.case.batch, self.case.device.sm_count // self.params.blocks_per_cloud)

    def grid_plan(self, kernel: str, *more_args: object) -> Plan:
        blocks, teams = self.params.blocks_per_cloud, self.team_count()
        channel_packets = blocks * ceil_div(self.list_bytes, PACKET_PAYLOAD)
        mailboxes = Workspace("mailboxes", teams * (1 + 2 * channel_packets) * PACKET_BYTES)
        launch = Launch(
            kernel,
            grid=(blocks, teams),
            block=self.params.block_size,
            args=[batch_of(self.case), self.logs, Struct("Pi", mailboxes, channel_packets), *more_args],
            shared=self.shared_bytes,
            cooperative=blocks > 1,
        )
        return Plan([Zero(mailboxes), launch], self.constants)


def blocks_to_hold(case: Case) -> int:
    """For a cloud in registers, whose copy in shared memory may take half of that."""
    return ceil_div(case.points * (point_bytes(case) + real_bytes(case)), case.device.shared_per_block // 2)


def default_team(case: Case, sizes: list[int], share: int, resident: bool = False) -> int:
    """As many blocks per cloud as the GPU has room for while each gets `share` points, or as it takes to hold them."""
    sizes = [size for size in sizes if size <= case.device.sm_count] or sizes[:1]
    most = min(case.device.sm_count // case.batch, case.points // share)
    fewest = blocks_to_hold(case) if resident else 1
    blocks = max((size for size in sizes if size <= most), default=sizes[0])
    return min((size for size in sizes if size >= max(blocks, fewest)), default=sizes[-1])


def with_offers(case: Case, blocks: int) -> dict[str, int]:
    """The other half of the shared memory is for candidates."""
    candidates = min(case.device.shared_per_block // 2 // (3 * (point_bytes(case) + key_bytes(case))), 1200)
    offers = max((count for count in (8, 16) if blocks * count <= candidates), default=4)
    return {"blocks_per_cloud": blocks, "offers_per_block": offers}
