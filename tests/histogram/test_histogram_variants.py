import random
from dataclasses import replace

import pytest
import torch

import explorer
from explorer.catalog import find_problem
from explorer.model.hardware import H100, T4
from explorer.runtime.choice import choices, forget_choices

PROBLEM = find_problem("histogram")


def bound(length, hardware=H100):
    return PROBLEM.bind(PROBLEM.case(length), hardware)


def config(variant, **params):
    return explorer.Config(variant, {**PROBLEM.variants[variant].default_config(bound(0)).params, **params})


CONFIGS = [
    config("lanes"),
    config("lanes", block_size=768, unroll=3, load_bytes=8, even_tiles=False, zeroing="memset"),
    config("lanes", block_size=256, unroll=8, load_bytes=4, blocks_per_sm=4),
    config("warps"),
    config("warps", block_size=768, warps_per_histogram=8, unroll=4, even_tiles=True, zeroing="tickets"),
    config("warps", block_size=1024, warps_per_histogram=32, load_bytes=4),
]


@pytest.mark.parametrize("chosen", CONFIGS, ids=str)
def test_any_offset_and_length(device, chosen):
    rng, count = random.Random(0), explorer.kernel(PROBLEM).using(chosen)
    storage = torch.randint(256, [1 << 19], dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(device)
    line = -storage.data_ptr() % 128
    at_the_edges = [(line, 0), (line + 1, 126), (line + 1, 127), (line + 1, 254), (line + 127, 129), (line, 1 << 16)]
    for offset, length in at_the_edges + [(rng.randrange(128), int(2 ** rng.uniform(8, 18.9))) for _ in range(10)]:
        x = storage[offset : offset + length]
        counts = count(x, counts=torch.full([256], -1, device=device))
        assert torch.equal(counts, torch.bincount(x, minlength=256)), (offset, length)


@pytest.mark.parametrize("length", [2**24 - 1, 2**24], ids=["the fullest 32-bit ticket", "too many for one"])
def test_equal_bytes_where_tickets_widen(device, length):
    x = torch.full([length], 255, dtype=torch.uint8, device=device)
    assert explorer.kernel(PROBLEM).using(config("lanes"))(x).tolist() == [0] * 255 + [length]


@pytest.mark.parametrize("blocks", [256, 257])
def test_as_many_blocks_as_a_32_bit_ticket_counts(device, blocks):
    count = explorer.kernel(PROBLEM).using(config("lanes", block_size=256, unroll=1, load_bytes=4, blocks_per_sm=300))
    x = torch.ones(blocks * 1024, dtype=torch.uint8, device=device)
    launcher = count.specialise(x)
    assert PROBLEM.plan(launcher.case, launcher.choice.config).launches[0].grid[0] == blocks
    for _ in range(2):  # the second call finds the tickets as the first left them
        assert count(x).tolist() == [0, len(x)] + [0] * 254


@pytest.mark.parametrize("length", [2**32 + 1, 2**36, 2**40 + 5])
@pytest.mark.parametrize("chosen", CONFIGS, ids=str)
def test_no_block_can_overflow_its_counters(chosen, length):
    (launch,) = PROBLEM.plan(bound(length, replace(H100, sm_count=1)), chosen).launches
    blocks, tile_bytes = launch.grid[0], launch.args[2]
    assert explorer.ceil_div(length, blocks * tile_bytes) * tile_bytes + 256 < 2**32


@pytest.mark.parametrize("chosen", CONFIGS, ids=str)
def test_it_builds_and_fits_on_a_t4(chosen):
    case = bound(1 << 26, T4)
    binary = PROBLEM.lower(case, chosen).compile()
    assert binary.spill_bytes == 0
    assert 0 < binary.static_shared_bytes <= 48 << 10


def test_a_sweep_starts_from_the_classic_kernel():
    case = bound(10_485_760)
    default = next(PROBLEM.space(case).untuned())
    zero, launch = PROBLEM.plan(case, default).steps
    assert (default.variant, default.params["warps_per_histogram"], zero) == ("warps", 1, explorer.Zero(case.counts))
    assert (launch.grid[0], launch.threads, launch.args[2]) == (2 * H100.sm_count, 512, 512 * 16)


@pytest.mark.parametrize("hardware", [H100, T4], ids=["H100", "T4"])
def test_calls_get_a_shipped_config_that_no_data_slows_down(hardware):
    forget_choices()
    for length in [0, 1_310_720, 2_621_440, 5_242_880, 10_485_760, *(3**power for power in range(24))]:
        choice = next(choices(PROBLEM, bound(length, hardware)))
        assert (choice.config.variant, choice.reason.split()[0]) == ("lanes", "shipped"), length


def test_check_passes_on_the_emulator():
    checked = explorer.check(PROBLEM, configs=2, device="cpu")
    assert {(each.config.variant, each.outcome.status) for each in checked} == {("lanes", "ok"), ("warps", "ok")}


@pytest.mark.gpu
def test_memcheck_and_racecheck_find_nothing():
    checked = explorer.check(PROBLEM, [17, 600_011, 2**24 + 77], configs=2, device="cuda:0", sanitize=True)
    assert {(each.outcome.status, each.outcome.message) for each in checked} == {("ok", "")}


@pytest.mark.gpu
def test_memcheck_and_racecheck_find_nothing_in_rows_with_gaps():
    gaps = {"rows": 3, "period": 17, "run": 2}
    checked = explorer.check("histogram_rows", [40_011], options=gaps, configs=1, device="cuda:0", sanitize=True)
    assert {(each.outcome.status, each.outcome.message) for each in checked} == {("ok", "")}


@pytest.mark.parametrize("chosen", CONFIGS[:4], ids=str)
def test_rows_with_gaps(device, chosen):
    problem = find_problem("histogram_rows")
    x = torch.randint(256, [3, 90_001], dtype=torch.uint8, generator=torch.Generator().manual_seed(0)).to(device)
    for period, run in [(3, 1), (16, 15), (17, 2), (1000, 333), (1 << 30, 5)]:
        expected = problem.reference(x, problem.case(90_001, options={"rows": 3, "period": period, "run": run}))
        assert torch.equal(explorer.kernel(problem).using(chosen)(x, period=period, run=run), expected), (period, run)
