"""Problems as people write them: each spelling works, and each slip is named."""

import re

import pytest
from user_files import run, write_problem

from explorer import Input, InputError, Output, Problem
from explorer.measure.device import DeviceSpec
from explorer.model.case import parse_shape

PYTHON = """
from explorer import Input, Launch, Output, Problem
problem = Problem("scale", axes=["rows", "n"], shapes=(2, 16), dtypes="float32", options={"by": [3, 5]},
    arguments={"key": Input(("rows", "n")), "y": Output("rows", "n")}, reference=lambda image, case: image * case.by)

@problem.variant("scale.cu", {"unroll": [1, 2]}, arch=80, flags="-DA=1 -DB=2")
def simple(case, params):
    return Launch("scale", grid=1, block=case.rows * case.n, args=[case.key, case.y, case.by])
"""
CUDA = """
__global__ void scale(const float* x, float* y, int by) {
  for (int i = 0; i < unroll; ++i) y[threadIdx.x] = by * x[threadIdx.x];
}
"""


def check(python=PYTHON, cuda=CUDA):
    code, out, err = run("check", write_problem("scale", python, cuda), "--shape", "2,2^4", "--device", "cpu")
    return code, out + err


def test_loose_spellings_of_a_definition_work():
    code, printed = check(cuda="#ifndef unroll\n#define unroll 1\n#endif\n" + CUDA)
    assert code == 0 and "by=3" in printed


@pytest.mark.parametrize(
    ("cuda", "line"),
    [
        ("#define unroll 4\n" + CUDA, "#define unroll 4"),
        (CUDA.replace("  for", "  const int unroll = 4;\n  for"), "const int unroll = 4;"),
    ],
)
def test_a_parameter_that_the_source_fixes_is_refused(cuda, line):
    code, printed = check(cuda=cuda)
    assert code == 2 and f"`{line}` hides the parameter unroll" in printed


def test_a_misspelt_kernel_gets_the_nearest_name():
    code, printed = check(PYTHON.replace('Launch("scale"', 'Launch("scal"'))
    assert code == 1 and "no such kernel; did you mean 'scale'?" in printed


def test_zero_of_a_name_points_at_its_line():
    code, printed = check(PYTHON.replace("return L", 'Zero("y"); return L').replace("Problem\n", "Problem, Zero\n"))
    assert code == 2 and "scale.py:8" in printed and "Zero(case.y)" in printed


def test_a_missing_header_is_named_with_its_line():
    code, printed = check(cuda="#include <nowhere/gone.h>\n" + CUDA)
    assert code == 1 and re.search(r"scale\.cu[(:]1\b.*nowhere/gone\.h", printed)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"arguments": {"x": Input, "y": Output("n")}}, "x must be an Input"),
        ({"arguments": {"identity": Output("n")}}, "'identity' is taken"),
        ({"rivals": [print]}, "`rivals` must be a dict"),
        ({"tolerance": (1e-3, 1e-3)}, "`tolerance` must be a number or a Tolerance"),
        ({"flops": 100}, "`flops` must be a function"),
        ({"options": {"by": []}}, "by needs at least one value"),
    ],
)
def test_a_slip_in_a_definition_is_named(fields, cause):
    with pytest.raises(InputError, match=cause):
        Problem("p", **{"axes": ["n"], "arguments": {"y": Output("n")}, "reference": print} | fields)


def test_sizes_and_devices_as_people_type_them():
    assert parse_shape("2^24, 10**3,7") == (1 << 24, 1000, 7)
    assert [DeviceSpec.parse(name, "cpu") for name in ("gpu", "1", "GPU:2")] == [
        DeviceSpec("cuda", n) for n in range(3)
    ]
    with pytest.raises(InputError, match="under 2"):
        parse_shape("2^99")
