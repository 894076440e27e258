from pathlib import Path

import pytest
from user_files import doubling, run, searched

from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.submission import Submission
from explorer.backends.pyfile.variant import FileVariant
from explorer.catalog import PackedProblem, find_problem
from explorer.model.hardware import EMULATED
from explorer.paths import cache_folder

# It avoids torch's headers, which take 20 s to compile.
FILE = '''
import torch
from torch.utils.cpp_extension import load_inline

class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x

length = 1000
def get_inputs():
    return [torch.rand(length)]

SOURCE = """
#include <Python.h>
#include <unistd.h>
constexpr int delay = 8;  // tune: 1, 2, 3, 4
static_assert(delay != 2, "two is not supported");
PyObject* twice(PyObject*, PyObject* arguments) {
  float *x, *y;
  long long length;
  PyArg_ParseTuple(arguments, "LLL", &x, &y, &length);
  if (delay == 3) abort();
  for (int i = 0; i < length && delay != 1; ++i) y[i] = 2 * x[i];
  usleep(delay * delay * 300);
  Py_RETURN_NONE;
}
PyMethodDef methods[] = {{"twice", twice, METH_VARARGS}, {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "doubler", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_doubler() { return PyModule_Create(&definition); }
"""
REPEATS = 2  # tune: 1, 2

def extension(built=[]):
    if not built:
        try:
            built.append(load_inline("doubler", SOURCE, no_implicit_headers=True))
        except Exception:
            return None
    return built[0]

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        for _ in range(REPEATS):
            extension().twice(x.data_ptr(), y.data_ptr(), len(x))
        return y
'''
SUBMISSION = """
import time
PAUSE = 9  # tune: 1, 9, 0
def custom_kernel(data):  # {}
    x, y = data
    time.sleep(PAUSE / 1e3)
    return y.copy_(x * (2 if PAUSE else 3))
"""


def test_versions_are_built_checked_and_timed_and_the_best_is_written():
    original = b"\xef\xbb\xbf" + FILE.replace("\n", "\r\n").encode()
    Path("my file.py").write_bytes(original)
    code, out, err = run("tune-file", "my file.py", "--device", "cpu", "--shape", "300")
    assert code == 0, err
    assert Path("my file.py").read_bytes() == original
    expected = original.replace(b"delay = 8", b"delay = 4").replace(b"REPEATS = 2", b"REPEATS = 1")
    assert Path("my file_tuned.py").read_bytes() == expected
    trials = searched()
    assert set(zip(trials.delay, trials.status, strict=True)) == {
        *[(8, "ok"), (4, "ok")],
        *[(1, "wrong"), (2, "compile_error"), (3, "crashed")],
    }
    assert set(trials["shape"]) == {"300"}
    assert "two is not supported" in out
    built = cache_folder().glob("extensions/*/doubler.so")
    assert len(list(built)) == 4  # a constant in the Python costs no build

    Path("my file.py").write_bytes(original.replace(b"tune: 1, 2\r", b"tune: 1, 2, 3\r"))
    assert "(10 from earlier runs)" in run("tune-file", "my file.py", "--device", "cpu", "--shape", "300")[1]


@pytest.mark.parametrize("comment", ["", "TORCH_LIBRARY"], ids=["one worker", "a worker each"])
def test_a_submission_is_checked_against_a_problem_at_several_shapes(comment):
    Path("submission.py").write_text(SUBMISSION.format(comment))
    shapes = ["--shape", "10", "--shape", "20"]
    code, _, err = run("tune-file", "submission.py", "--problem", doubling(), *shapes, "--device", "cpu", "-o", "a.py")
    assert code == 0, err
    assert "PAUSE = 1 " in Path("a.py").read_text()
    assert set(searched().problem) == {"file-submission"}


def test_no_right_version_is_a_failure_and_writes_nothing():
    Path("submission.py").write_text(SUBMISSION.format("").replace("2 if", "3 if"))
    code, _, err = run("tune-file", "submission.py", "--problem", doubling(), "--device", "cpu")
    assert code == 1 and "no version was right" in err
    assert not Path("submission_tuned.py").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [(["-o", "link.py"], "the file itself"), (["-o", "."], "a folder"), ([], "give --problem")],
)
def test_bad_requests(words, message):
    Path("submission.py").write_text(SUBMISSION)
    Path("link.py").symlink_to("submission.py")
    code, _, err = run("tune-file", "submission.py", "--device", "cpu", *words)
    assert code == 2 and message in err
    assert Path("submission.py").read_text() == SUBMISSION


BUILDS_LATE = """
from torch.utils.cpp_extension import load_inline
SIZE = 1  # tune: 2
first = load_inline("first", "void f() {}", functions=["f"])
def custom_kernel(data):
    return load_inline("second", f"int g() {{ return {SIZE}; }}", functions=["g"]).g() * data[0]
"""


def test_the_pool_learns_each_versions_builds_without_making_them():
    Path("late.py").write_text(BUILDS_LATE)
    problem, file = find_problem(doubling()), Submission.read("late.py")
    variant = FileVariant(file, MarkedFile(file.path, file.content), PackedProblem.of(problem).open)
    case = problem.bind(problem.case([8]), EMULATED)
    one, two = (variant.lower(case, {"SIZE": size}).extensions() for size in (1, 2))
    assert len(one) == len(two) == 2 and one[0] == two[0] and one[1] != two[1]
    assert not any(list(folder.glob("*.so")) for folder in one + two)


def test_a_file_with_no_mark_is_refused():
    Path("submission.py").write_text(SUBMISSION.replace("tune", "try"))
    code, _, err = run("tune-file", "submission.py", "--problem", doubling(), "--device", "cpu")
    assert code == 2 and "marks no constant" in err
