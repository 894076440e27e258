"""What the exported files hold, which calls they serve, and that nvcc builds them."""

import ast
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest
from export.fakes import export, swept
from export.loading import caller_source, find_nvcc, nvcc
from user_files import doubling, run, write_problem

from explorer import Config
from explorer.catalog import find_problem
from explorer.export.examples import distance, nearby_examples, other_examples
from explorer.export.formats import FORMATS
from explorer.export.package import Tuned, make_package
from explorer.model.hardware import H100
from explorer.results.index import user_index_path
from explorer.runtime.choice import choices

needs_nvcc = pytest.mark.skipif(not find_nvcc(), reason="needs nvcc")
CLUSTER = Config("cluster", {"blocks_per_cloud": 4, "block_size": 256, "offers_per_warp": 6, "offers_per_block": 32})
GRID = Config("grid", CLUSTER.params | {"offers_per_block": 16})
REGISTERS = Config("registers", {"block_size": 512})

AWKWARD_CUDA = r'''
#include <cstdint>
#include <cuda_fp16.h>
#define STREAM_WIDTH (WIDTH * 1)
// One pass: try it, except with """ or \ in a Stream.
template <class T> __device__ T stream(T flow, T pass) { return flow + pass; }
extern "C" __global__ void add(const scalar_t* x, const scalar_t* y, float alpha, scalar_t* out, int64_t length) {
  const int64_t i = blockIdx.x * int64_t(STREAM_WIDTH) + threadIdx.x;
#if WIDTH > 0 && BIAS == 0
  if (i < length) out[i] = stream<scalar_t>(x[i] * scalar_t(alpha), y[i]);
#endif
}
'''
AWKWARD_PYTHON = """
from explorer import Input, Launch, Output, Problem, Scalar, ceil_div

problem = Problem("my-add", axes=["stream"], shapes=[(1000,)], dtypes=["float32", "float16"], reference=None,
    arguments={"in": Input("stream"), "job": Input("stream"), "new": Scalar(2.0), "data": Output("stream")},
    model_arguments={"mode": "it's"})

@problem.variant("add.cu", {"WIDTH": [128, 256]}, flags=["-DBIAS=0"])
def tiles(case, params):
    args = [case.bound["in"], case.job, case.new, case.data, case.stream]
    return Launch("add", grid=ceil_div(case.stream, params.WIDTH), block=params.WIDTH, args=args)
"""


@pytest.fixture
def few_builds(monkeypatch):
    """Each takes nvcc a third of a second."""
    monkeypatch.setattr("explorer.export.far_shapes._MOST_ROUTES", 2)
    monkeypatch.setattr("explorer.export.far_shapes._SAMPLE", 50)
    monkeypatch.setattr("explorer.export.coverage._MOST_SUITED_FALLBACKS", 2)


def swept_awkward_problem():
    write_problem("add", AWKWARD_PYTHON, AWKWARD_CUDA)
    swept("add.py", 1000, Config("tiles", {"WIDTH": 256}), dtype="float16")
    swept("add.py", 1 << 20, Config("tiles", {"WIDTH": 128}), dtype="float16")
    swept("add.py", 1000, dtype="float32")


def cuda_unit(text):
    """What the file gives load_inline for nvcc."""
    body = ast.parse(text).body
    names = {}
    constants = [each for each in body if isinstance(each, ast.Assign) and each.targets[0].id[0].isupper()]
    exec(compile(ast.Module(constants, []), "export", "exec"), names)
    call = next(node for node in ast.walk(ast.Module(body, [])) if getattr(node, "arg", "") == "cuda_sources")
    return "\n".join(eval(ast.unparse(call.value), names))


@needs_nvcc
def test_plain_nvcc_builds_the_headers_into_one_program(few_builds):
    swept("min_dim1", (128, 4096, 4095))
    swept("fps", (4, 4096, 128), CLUSTER, REGISTERS)
    swept("histogram", 1 << 20)
    swept_awkward_problem()
    names = ["min_dim1", "fps", "histogram", "my-add"]
    for name in names:
        export(name, "--format", "header", "-o", f"{name}.cuh")
    callers = (caller_source(f"{name}.cuh").replace(" call(", f" call_{index}(") for index, name in enumerate(names))
    Path("all.cu").write_text("\n".join(callers))
    Path("again.cu").write_text('#include "histogram.cuh"\n#include "my-add.cuh"\nint main() {}')
    assert nvcc("-c", "-Xcompiler", "-Wall,-Wextra", "all.cu") == ""  # for the default architecture, with no clusters
    nvcc("-arch=sm_90", "-c", "all.cu", "again.cu")
    subprocess.run(["g++", "-r", "all.o", "again.o", "-o", "both.o"], check=True)
    # Two exports of one problem must not share their choice of kernels.
    shared = subprocess.run(
        ["nm", "--extern-only", "--defined-only", "-C", "all.o"], capture_output=True, text=True
    ).stdout
    assert "call_0" in shared
    assert not re.search(r"::tuned\b|route_|::known|_tuned::run", shared)
    assert b"sample_in_cluster" in Path("all.o").read_bytes()


@needs_nvcc
@pytest.mark.parametrize(
    ("format_name", "refused", "needed"),
    [("kernelbench", r"\b(try|except|pass)\b|threading", "class ModelNew"), ("gpumode", "(?i)stream", "custom_kernel")],
)
def test_python_files_obey_their_harness_and_build(format_name, refused, needed, few_builds):
    swept_awkward_problem()
    swept("fps", (4, 4096, 128), CLUSTER, REGISTERS)
    for name in ("my-add", "fps"):
        text, _ = export(name, "--format", format_name)
        assert needed in text and "__global__" in text
        assert not re.search(refused, text)
        assert not re.search(r"(import|from) explorer", text)
        Path("unit.cu").write_text(cuda_unit(text))
        nvcc(
            "-arch=sm_90",
            "-std=c++20",
            "-D__CUDA_NO_HALF_OPERATORS__",
            "-D__CUDA_NO_HALF_CONVERSIONS__",
            "-c",
            "unit.cu",
        )


def test_gpumode_takes_the_best_config_with_plain_launches_and_says_so(few_builds):
    swept("fps", (4, 4096, 128), GRID, CLUSTER, REGISTERS)
    text, err = export("--format", "gpumode")
    assert "11.00 us with cluster(" in text
    assert "grid(" not in text and "cudaLaunch" not in text
    assert "plain launches" in err
    swept("fps", (4, 2048, 128), GRID)
    assert "not timed with" in export("--format", "gpumode", "--shape", "4,2048,128")[0]


@pytest.mark.parametrize(
    ("name", "shape", "share"),  # most of the FPS variants need a build for each size of cloud
    [("min_dim1", (128, 4096, 4095), 0.7), ("fps", (4, 4096, 128), 0.2), ("histogram", (1 << 20,), 0.7)],
)
def test_shapes_that_the_export_never_tried_are_served(name, shape, share):
    problem = find_problem(name)
    case = problem.case(shape)
    default = next(problem.space(problem.bind(case, H100)).untuned())
    (service,) = make_package(problem, [Tuned(case, H100, {default: 1.0})]).services
    tuned = service.groups[0].example
    unseen = [each for each in other_examples(tuned, seed=99, count=2000) if max(each.case.shape) < 2**31]
    refused = [each.case.shape for each in unseen if not any(route.serves(each) for route in service.routes)]
    assert refused == []
    assert len(service.routes) <= 48
    assert service.groups[0].routes[0].serves(tuned)
    assert len(nearby_examples(tuned)) > 50

    # That share of the far shapes gets the variant that `explorer.kernel` would run there.
    large = [each for each in unseen if each.hardware == H100 and problem.traffic(each.case) > 1 << 23][:100]
    agreeing = 0
    for example in large:
        nearest_first = sorted(service.far, key=partial(distance, example))
        routes = [*map(service.far.get, nearest_first), *service.routes]
        given = next(route for route in routes if route.serves(example))
        agreeing += given.config.variant == next(choices(problem, example.bound)).config.variant
    assert agreeing >= share * len(large) > 0


def test_a_changed_source_is_said_in_the_file_and_aloud():
    swept(doubling(), 1000)
    text, err = export("--format", "header")
    assert "changed" not in text + err
    Path("twice.cu").write_text(Path("twice.cu").read_text().replace("2 * x[i]", "x[i] + x[i]"))
    text, err = export("--format", "header")
    assert "x[i] + x[i]" in text
    assert "simple has changed" in text.partition("#pragma once")[0] and "simple has changed" in err


def test_a_config_that_was_wrong_is_no_fallback():
    python = """
    from explorer import Input, Launch, Output, Problem, require
    problem = Problem("copy", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)

    @problem.variant("copy.cu", {"block": [1024, 64, 512]})
    def one_block(case, params):
        require(case.n <= params.block, "too long")
        return Launch("copy", grid=1, block=params.block, args=[case.x, case.y])
    """
    write_problem("copy", python, "__global__ void copy(const float* x, float* y) {}")
    swept("copy.py", 40, Config("one_block", {"block": 64}), wrong=[Config("one_block", {"block": 1024})])
    text, _ = export("--format", "kernelbench")
    assert "block=512" in text and "block=1024" not in text


def test_far_shapes_get_the_exported_winner_where_it_is_in_no_index():
    swept(doubling(block_sizes=(128, 1024)), 1000, Config("simple", {"fault": 0, "block_size": 1024}))
    user_index_path().unlink()
    assert "block_size=128" not in export("twice.py", "--format", "header")[0]


def test_an_option_that_changes_the_kernel_must_be_picked_and_one_that_does_not_need_not(few_builds):
    for contention in (0, 90):
        swept("histogram", 1000 + contention, options={"contention": contention})
    assert "length=1090" in export("histogram", "--format", "header")[0]
    for accumulate in ("auto", "fp64"):
        swept("sum_all", 1 << 20, options={"accumulate": accumulate})
    code, _, err = run("export", "sum_all", "--format", "header")
    assert code == 2 and "--option" in err
    text, _ = export("sum_all", "--format", "header", "--option", "accumulate=fp64")
    assert "using accumulator_t = double" in text


@pytest.mark.parametrize("output", ["twice.py", "twice.cu"])
@pytest.mark.parametrize("format_name", FORMATS)
def test_an_export_never_replaces_the_problems_own_files(output, format_name):
    swept(doubling(), 1000)
    before = Path(output).read_text()
    code, _, err = run("export", "--format", format_name, "-o", output)
    assert code == 2 and re.search("is a source of twice|is named like source code", err)
    assert Path(output).read_text() == before


def test_a_replayed_sweep_exports_and_says_so():
    swept("histogram", 1000, device="replay:NVIDIA H100 80GB HBM3")
    assert "replayed from a recording" in export("--format", "gpumode")[0]


@pytest.mark.parametrize(("slower", "chosen"), [([128], 128), ([], 64)])
def test_gpumode_runs_overlapped_launches_in_turn_unless_a_plain_config_is_as_fast(slower, chosen):
    python = """
    from explorer import Input, Launch, Output, Problem
    problem = Problem("copy", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)

    @problem.variant("copy.cu", {"block": [64, 128]})
    def early(case, params):
        return Launch("copy", grid=1, block=params.block, args=[case.x, case.y], overlap=params.block == 64)
    """
    write_problem("copy", python, "__global__ void copy(const float* x, float* y) {}")
    swept("copy.py", 40, *(Config("early", {"block": block}) for block in [64, *slower]))
    text, err = export("--format", "gpumode")
    assert f"us with early(block={chosen})" in text
    assert f"{{{{1}}, {{{chosen}}}, 0}}" in text
    assert ("overlapped" in err) == (chosen == 64)
