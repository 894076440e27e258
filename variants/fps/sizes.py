"""What the kernels' types and registers take, and the arguments that every variant starts from."""

from explorer import Case, Struct, ceil_div, require

WARP = 32
MAX_POINTS_PER_THREAD = 32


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


def registers_per_thread(block_size: int) -> int:
    return min(255, 65_536 // block_size)


def require_registers(case: Case, block_size: int, points_per_thread: int, other_points: int) -> None:
    needed = (points_per_thread + other_points) * (case.dims + 2) * real_bytes(case) // 4 + 24
    fits = points_per_thread <= MAX_POINTS_PER_THREAD and needed <= registers_per_thread(block_size)
    require(fits, "a block's points must fit in its registers")
