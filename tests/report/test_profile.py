import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from report.synthetic import GPU, finalist, store
from typer.testing import CliRunner

from explorer.catalog import find_problem
from explorer.cli.app import app
from explorer.errors import ExplorerError, InputError
from explorer.measure.gpu import nsight
from explorer.measure.profiling import current_winner, profile_row
from explorer.model.fingerprint import variant_digests
from explorer.model.hardware import H100
from explorer.report.page import render
from explorer.results.standing import read_standings

STALL = "smsp__average_warps_issue_stalled_{}_per_issue_active.ratio".format
LOG = f"""==PROF== Connected to process 7 (python)
"ID","Kernel Name","gpu__time_duration.sum","sm__throughput.avg.pct_of_peak_sustained_elapsed",\
"gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed","{STALL("barrier")}","{STALL("long_scoreboard")}",\
"{STALL("selected")}","{STALL("drain")}"
"","","ns","%","%","inst","inst","inst","inst"
"0","void fold<float, 4>(const T1 *)","2,750,016","12.50","93.25","2.00","7.00","1.00","0"
"1","finish","3,200","0.50","n/a","3.00","0","1.00","0"
==PROF== Disconnected from process 7
"""


def run(*words):
    return CliRunner().invoke(app, ["profile", *map(str, words)], catch_exceptions=False)


def default_as_winner(problem, case, hardware):
    config = next(problem.space(problem.bind(case, hardware)).untuned())
    row = finalist(50.0, problem=problem.name, variant=config.variant, params=dict(config.params), device=hardware.name)
    described = {"shape": ",".join(map(str, case.shape)), "axes": json.dumps(case.axes), "dtype": case.dtype}
    return replace(row, **described, source_digest=variant_digests(problem)[config.variant])


def test_each_launch_is_read_with_its_stalls_as_shares():
    assert nsight.parse(LOG) == [
        nsight.KernelProfile(
            "void fold<float, 4>(const T1 *)",
            2750.016,
            {"dram": 0.9325, "sm": 0.125},
            {"long_scoreboard": 0.7, "barrier": 0.2},
        ),
        nsight.KernelProfile("finish", 3.2, {"sm": 0.005}, {"barrier": 0.75}),
    ]


@pytest.mark.parametrize(
    ("log", "cause"),
    [("==ERROR== ERR_NVGPUCTRPERM - no permission\n", "ERR_NVGPUCTRPERM - no permission"), ("", "saw no kernel")],
)
def test_a_log_without_figures_gives_its_cause(log, cause):
    with pytest.raises(ExplorerError, match=cause):
        nsight.parse(log)


@pytest.mark.parametrize(("mode", "flush"), [("cold", "all"), ("hot", "none")])
def test_clocks_are_left_alone_and_the_cache_is_as_in_the_sweep(mode, flush):
    options = nsight.options(Path("log"), mode)
    assert options[options.index("--clock-control") + 1] == "none"
    assert options[options.index("--cache-control") + 1] == flush


def test_a_stored_profile_reaches_the_page_and_changes_no_result(tmp_path):
    winner = finalist(100.0, params={"unroll": 8})
    rows = [winner, profile_row(winner, nsight.parse(LOG))]
    folder = store(tmp_path / "results", rows)
    assert [standing.winner for standing in read_standings(folder)] == [winner]
    assert pd.read_parquet(folder).time_us.dropna().tolist() == [100.0]
    page = render(rows)
    assert "void fold&lt;float, 4&gt;" in page
    assert "waiting for global or local memory" in page
    assert "earlier winner" not in page
    later = {"run_id": "later", "timestamp": 4e9}
    assert "earlier winner" in render([*rows, finalist(90.0, params={"unroll": 4}, **later)])
    assert "Nsight" not in render([*rows, finalist(90.0, params={"unroll": 8}, source_digest="edited", **later)])


def test_only_a_winner_of_this_case_gpu_and_source_is_profiled(tmp_path):
    problem = find_problem("min_dim1")
    case = problem.case("8,64,64")
    winner = default_as_winner(problem, case, H100)
    folder = store(tmp_path / "results", [winner])
    assert current_winner(problem, case, folder, GPU, "cold") == winner
    for other in [(problem.case("8,64,65"), GPU, "cold"), (case, "Tesla T4", "cold"), (case, GPU, "hot")]:
        with pytest.raises(InputError, match="sweep it first"):
            current_winner(problem, other[0], folder, *other[1:])
    with pytest.raises(InputError, match="has changed since it won"):
        current_winner(problem, case, store(tmp_path / "old", [replace(winner, source_digest="old")]), GPU, "cold")


def test_the_command_names_what_it_lacks(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(InputError, match="ncu is not on PATH"):
        run("min_dim1", "--shape", "8,64,64")
    with pytest.raises(InputError, match="--device cpu is not one"):
        run("min_dim1", "--shape", "8,64,64", "--device", "cpu")


@pytest.mark.gpu
def test_a_real_profile_of_a_memory_bound_kernel(tmp_path):
    from explorer.backends.cuda import driver
    from explorer.backends.cuda.tools import find_tool

    if find_tool("ncu") is None:
        pytest.skip("needs Nsight Compute")
    problem = find_problem("min_dim1")
    folder = store(tmp_path / "results", [default_as_winner(problem, problem.case("64,1024,1024"), driver.describe(0))])
    (profile,) = json.loads(run("min_dim1", "--shape", "64,1024,1024", "--results", folder, "--json").stdout)[
        "profiles"
    ]
    kernel = max(profile["kernels"], key=lambda each: each["duration_us"])
    assert kernel["shares"].keys() == nsight.SHARE_LABELS.keys()
    assert 1 >= kernel["shares"]["dram"] > kernel["shares"]["sm"] > 0
    assert next(iter(kernel["stalls"])) == "long_scoreboard"
    assert not any("at::" in each["name"] for each in profile["kernels"])  # the reference and the checks are left out
    assert "Nsight Compute" in Path("reports/min_dim1.html").read_text()
