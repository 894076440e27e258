"""What the exported files hold, which calls they serve, and that nvcc builds them."""

import ast
import os
import re
import statistics
import subprocess
import time
from pathlib import Path

import pytest
from export.fakes import export, swept, write_halves
from export.loading import caller_source, find_nvcc, nvcc
from user_files import doubling, run, write_problem

from explorer import Config
from explorer.catalog import find_problem
from explorer.codegen.export import make_export
from explorer.codegen.routes import Router
from explorer.codegen.samples import spread_samples
from explorer.formats.exports import FORMATS
from explorer.model.hardware import H100
from explorer.results.standing import read_standings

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
    monkeypatch.setattr("explorer.codegen.fallbacks._MOST_SPECIAL", 1)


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
    swept(write_halves(), 8)
    names = ["min_dim1", "fps", "histogram", "my-add", "halves"]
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
    ("name", "shape", "dtype"),
    [
        ("min_dim1", (128, 4096, 4095), "float32"),
        ("argmax_dim1", (16, 256, 256), "bfloat16"),
        ("fps", (4, 4096, 128), "float32"),
        ("histogram", (1 << 20,), "uint8"),
    ],
)
def test_few_builds_serve_shapes_that_the_export_never_tried(name, shape, dtype):
    winner = swept(name, shape, dtype=dtype)
    (standing,) = read_standings(Path("sweeps/results"))
    (overload,) = make_export(Router(find_problem(name)), [standing.finalists]).overloads
    ((tuned, route, _),) = overload.winners
    assert route.config == winner and route.serves(tuned) and route.slowdown(tuned) == 1
    assert len(overload.routes) <= 20
    unseen = [each for each in spread_samples(tuned, 3000, seed=99) if name != "fps" or max(each.case.shape) < 2**31]
    assert [each.case.shape for each in unseen if not any(route.serves(each) for route in overload.routes)] == []

    # On large inputs, the plans' own estimates say that little is lost.
    large = [each for each in unseen if each.hardware == H100 and each.work > 1 << 23]
    slowdowns = [min(route.slowdown(each) for route in overload.routes if route.serves(each)) for each in large]
    assert statistics.geometric_mean(slowdowns) < 1.2


@pytest.mark.parametrize("format_name", ["header", "kernelbench"])
def test_the_readmes_case_is_short_and_holds_each_source_once(format_name):
    assert run("sweep", "min_dim1", "--shape", "128,4096,4095", "--device", "replay")[0] == 0
    text, _ = export("--format", format_name)
    assert len(text.splitlines()) <= 3000
    kernels = re.findall(r"__global__[^;{]*?\b(reduce_\w+)\(", text)
    assert "reduce_strips" in kernels and len(kernels) == len(set(kernels))


@pytest.mark.parametrize("format_name", ["header", "kernelbench", "gpumode"])
def test_an_edited_source_needs_a_new_sweep(format_name):
    swept(doubling(), 1000)
    export("--format", format_name)
    Path("twice.cu").write_text(Path("twice.cu").read_text().replace("2 * x[i]", "x[i] + x[i]"))
    code, out, err = run("export", "--format", format_name)
    assert code and not out and "simple has changed" in err and "sweep again" in err
    swept("twice", 1000, run_id="again")
    assert "x[i] + x[i]" in export("--format", format_name)[0]


ONE_BLOCK = """
from explorer import Input, Launch, Output, Problem, require
problem = Problem("copy", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: x)

@problem.variant("copy.cu", {"block": [1024, 64, 512]})
def one_block(case, params):
    require(case.n <= params.block, "too long")
    return Launch("copy", grid=1, block=params.block, args=[case.x, case.y])
"""
SECOND_VARIANT = """
@problem.variant("copy.cu")
def many_blocks(case, params):
    return Launch("copy", grid=case.n, block=1, args=[case.x, case.y])
"""
BLOCKS = {block: Config("one_block", {"block": block}) for block in (64, 512, 1024)}
ONE_SHAPE = "return refused;  // this config is known to be right at one shape"


def write_copy(python=ONE_BLOCK):
    write_problem("copy", python, "__global__ void copy(const float* x, float* y) {}")


def test_a_config_that_was_wrong_is_no_fallback():
    write_copy()
    swept("copy.py", 40, BLOCKS[64], wrong=[BLOCKS[1024]])
    text, _ = export("--format", "kernelbench")
    assert "block=512" in text and "block=1024" not in text and ONE_SHAPE not in text


def test_a_winner_that_was_wrong_at_a_shape_left_out_of_the_export_serves_only_its_own():
    write_copy()
    swept("copy.py", 40, BLOCKS[64])
    swept("copy.py", 33, BLOCKS[512], wrong=[BLOCKS[64]])
    text, err = export("--format", "header", "--shape", "40")
    assert f"if (n != 40) {ONE_SHAPE}" in text and "serves that shape alone" in err
    assert "Fallback: one_block(block=1024)" in text and "Fallback: one_block(block=64)" not in text


def test_a_variant_whose_winner_fails_at_an_unswept_shape_serves_only_swept_shapes():
    write_copy(ONE_BLOCK + SECOND_VARIANT)
    fails_at = [{"shape": [7], "reason": "y[6] is 0, expected 1"}]
    swept("copy.py", 40, BLOCKS[64], Config("many_blocks", {}), fails_at=fails_at)
    swept("copy.py", 400, BLOCKS[512])
    text, err = export("--format", "header")
    assert re.findall(rf"if \(n != (\d+)\) {ONE_SHAPE}", text) in (["40", "400"], ["400", "40"])
    assert "no fallbacks, since one_block(block=64) is wrong at 7" in err and "// Fallback" not in text


@pytest.mark.parametrize("others", [[], [Config("many_blocks", {})]])
def test_a_variant_gives_fallbacks_only_if_a_sweep_has_checked_it(others):
    write_copy(ONE_BLOCK + SECOND_VARIANT)
    swept("copy.py", 40, BLOCKS[64], *others)
    text, err = export("--format", "header")
    assert ("// Fallback: many_blocks" in text) == bool(others)
    assert ("many_blocks is left out" in err) == (not others)


def test_a_sweep_by_an_older_version_exports_until_a_file_is_edited():
    swept(doubling(), 1000, source_digest="5f2a91c07be3d418", timestamp=time.time() + 5)
    assert "2 * x[i]" in export("--format", "header")[0]
    os.utime("twice.cu", (time.time() + 10,) * 2)
    assert "sweep again" in run("export", "--format", "header")[2]


@needs_nvcc
def test_a_parameter_that_a_library_header_tests_becomes_a_flag_of_the_whole_file():
    Path("library").mkdir()
    cuda = "#include <width.h>\nstatic_assert(width > 1);\n__global__ void copy(const float* x, float* y) {}"
    python = ONE_BLOCK.replace("512]})", '512]}, include_dirs=["library"])').replace('"block"', '"WIDTH"')
    Path("library/width.h").write_text("#ifndef WIDTH\n#define WIDTH 1\n#endif\nconstexpr int width = WIDTH;")
    write_problem("copy", python.replace("params.block", "params.WIDTH"), cuda)
    swept("copy.py", 40, Config("one_block", {"WIDTH": 64}))
    _, err = export("--format", "header", "-o", "copy.cuh")
    assert "-DWIDTH=64" in err and "some shapes that have a legal config are refused" in err
    assert "// Fallback" not in Path("copy.cuh").read_text()
    Path("caller.cu").write_text(caller_source("copy.cuh"))
    assert nvcc("-DWIDTH=64", "-Ilibrary", "-c", "caller.cu") == ""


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
    assert f"{{{{1, 1, 1}}, {{{chosen}, 1, 1}}, 0, " in text
    assert ("overlapped" in err) == (chosen == 64)
