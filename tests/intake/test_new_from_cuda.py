"""`explorer new --from` a T1 file, and from a kernel's signature."""

import json
import random
from pathlib import Path

import pytest
from user_files import run, searched, sweep

from explorer.catalog import find_problem
from explorer.errors import InputError
from explorer.formats.drafts.expressions import evaluate

BLUR = """
__constant__ float weights[8];
__global__ void blur(float* out, float* in, float* unused, float gain, int n) {
  for (int t = 0; t < tile && t < 2; ++t) {
    const int i = (blockIdx.x * tile + t) * block_size_x * block_size_y + threadIdx.x;
    if (i < n) out[i] = gain * (weights[0] * in[i] + weights[1] * in[i + 1] + weights[2] * in[i + 2]);
  }
}
"""


def t1_file(condition="block_size_x * tile <= 128", values="[2**i for i in range(3)]", encoding="utf-8", **changes):
    vector = {"Type": "float", "MemoryType": "Vector", "AccessType": "ReadOnly", "FillType": "Random", "FillValue": 2}
    kernel = {
        "Language": "CUDA",
        "CompilerOptions": ["-std=c++11"],
        "KernelName": "blur",
        "KernelFile": "blur.cu",
        "LocalSize": {"X": "block_size_x"},
        "GlobalSize": {"X": "1"},
        "ProblemSize": [500],
        "GridDivX": ["block_size_x", "tile"],
        "Arguments": [
            vector | {"Name": "out", "Size": "ProblemSize[0]", "AccessType": "WriteOnly"},
            vector | {"Name": "in", "Size": "ProblemSize[0] + max(taps) - 1"},
            vector
            | {"Name": "weights", "Size": 3, "MemType": "Constant", "FillType": "Generator", "DataSource": "i+1"},
            {"Name": "gain", "Type": "float", "MemoryType": "Scalar", "FillValue": 0.5},
            {"Name": "n", "Type": "int32", "MemoryType": "Scalar", "FillValue": 500},
        ],
    }
    parameters = [
        {"Name": "block_size_x", "Type": "int", "Values": "[32] + list(range(64, 65))", "Default": 64},
        {"Name": "tile", "Type": "int", "Values": values, "Default": 7},
        {"Name": "taps", "Type": "int", "Values": "[3]"},
    ]
    space = {"TuningParameters": parameters, "Conditions": [{"Expression": condition, "Parameters": []}]}
    Path("upstream").mkdir(exist_ok=True)
    Path("upstream/blur.cu").write_text(BLUR)
    document = {"ConfigurationSpace": space, "KernelSpecification": kernel | changes}
    Path("upstream/blur.json").write_text(json.dumps(document, indent=1), encoding=encoding)
    return "upstream/blur.json"


@pytest.mark.parametrize("sizes", [{}, {"GridDivX": [], "GlobalSizeType": "OpenCL", "GlobalSize": {"X": "500 / tile"}}])
def test_a_t1_file_is_tuned_with_its_source_where_it_is(device, sizes):
    assert not run("new", "mine/blur", "--from", t1_file(**sizes))[0]
    assert [each.name for each in Path("mine").iterdir()] == ["blur.py"]
    (standing,) = sweep("mine/blur.py", device, exhaustive=True)
    trials = {tuple(json.loads(row.params).values()): row.status != "wrong" for row in searched().itertuples()}
    assert trials == {(32, 3, 1): True, (32, 3, 2): True, (32, 3, 4): False, (64, 3, 1): True, (64, 3, 2): True}
    assert standing.default.config.params == {"block_size_x": 64, "tile": 1, "taps": 3}
    assert "fails_at" not in standing.winner.extras


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_t1_file_may_be_saved_as_windows_saves_it(encoding):
    run("new", "a/blur", "--from", t1_file())
    run("new", "b/blur", "--from", t1_file(encoding=encoding))
    assert Path("a/blur.py").read_text() == Path("b/blur.py").read_text()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"condition": "tile > 0 or open('ran', 'w')"}, "is not plain arithmetic"),
        ({"values": "[().__class__]"}, "is not plain arithmetic"),
        ({"condition": "tile > 0 or 9**9**9"}, "too large"),
        ({"values": "list(range(10**12))"}, "over 100,000 values"),
        ({"values": "[[j for j in range(9999)] for i in range(9999)]"}, "too large"),
        ({"values": "[1 / 0]"}, "not a list of numbers"),
        ({"condition": "tiles > 1"}, "tiles is unknown"),
        ({"Language": "OpenCL"}, "its kernel is in OpenCL"),
        ({"KernelFile": "gone.cu"}, "gone.cu, which is not beside it"),
        ({"LocalSize": None}, "is not a T1 file: KernelSpecification.LocalSize"),
    ],
)
def test_a_bad_t1_file_is_refused_with_the_cause_and_nothing_runs(changes, cause):
    code, _, error = run("new", "blur", "--from", t1_file(**changes))
    assert code == 2 and cause in error and [each.name for each in Path().iterdir()] == ["upstream"]


def test_expressions_mean_what_they_do_in_python():
    rng = random.Random(0)

    def expression(depth):
        if not depth:
            return rng.choice(["a", "b", "3", "-2", "0"])
        forms = ["({} + {})", "({} * {})", "({} // 7 - {} % 5)", "min({}, {})", "({} and {})", "({} or {})"]
        forms += ["(not {} < {} <= 4)", "({} if a in [1, 5] else {})"]
        return rng.choice(forms).format(expression(depth - 1), expression(depth - 1))

    for _ in range(200):
        text, names = expression(3), {"a": rng.randrange(6), "b": rng.randrange(-3, 9)}
        assert evaluate(text, names) == eval(text, names)
    with pytest.raises(InputError):
        evaluate("'a' * 10", {})


SCALE = """
#ifndef UNROLL
#define UNROLL 2
#endif
typedef float real;
// __global__ void commented_out(float* x) {}
namespace mine {
__device__ float twice(float x) { return 2 * x; }
template <typename T, int BLOCK_SIZE>
__global__ void __launch_bounds__((BLOCK_SIZE)) scale(
    T* __restrict__ out, /* the input */ const real in[], unsigned char* mask, double* total, real alpha, size_t n) {
  const size_t i = blockIdx.x * BLOCK_SIZE + threadIdx.x;
  if (i < n) { out[i] = mask[i] == 0 ? 0 : twice(alpha * in[i]); total[i] += UNROLL; }
}
}
__global__ void other(const int* x) {}
"""


def test_a_kernels_signature_gives_the_arguments(device):
    Path("upstream.cu").write_bytes(SCALE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert not run("new", "scaled", "--from", "upstream.cu", "--kernel", "scale")[0]
    problem = find_problem("scaled")
    case = problem.case(300)
    assert {name: (type(each).__name__, each.dtype(case)) for name, each in problem.tensors.items()} == {
        "out": ("Output", "float32"),
        "in_": ("Input", "float32"),
        "mask": ("Input", "uint8"),
        "total": ("InPlace", "float64"),
    }
    assert problem.axes == ["n"] and problem.operands == ["in_", "mask", "total", "alpha"]
    assert list(problem.variants["kernel"].params) == ["UNROLL", "BLOCK_SIZE"]
    code, out, _ = run("check", "scaled", "--device", device, "--shape", 300, "--configs", 2)
    assert not code and "2 of 2 right" in out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "Its kernels: mine::scale, other"),
        (["--kernel", "scales"], "did you mean"),
        (["--kernel", "other"], "no result"),
    ],
)
def test_a_kernel_that_cannot_be_taken_is_refused_with_the_cause(words, cause):
    Path("upstream.cu").write_text(SCALE)
    code, _, error = run("new", "scaled", "--from", "upstream.cu", *words)
    assert code == 2 and cause in error and not Path("scaled.py").exists()
