from pathlib import Path

import pytest
import torch
from user_files import doubling, run, searched, start, sweep, write_problem

import explorer
from explorer.backends.cuda import driver
from explorer.catalog import find_problem


@pytest.mark.parametrize(
    "shape",
    [
        "128,4096,4095",
        "128x4096x4095",
        "(128, 4096, 4095)",
        "[128,4096,4095,]",
        " 128 X 4096 × 4_095",
        (128, 4096, 4095),
    ],
)
@pytest.mark.parametrize("dtype", ["fp16", "half", "torch.float16", "Float16", torch.float16])
def test_shapes_and_dtypes_as_people_write_them(shape, dtype):
    assert str(find_problem("Min_Dim1").case(shape, dtype)) == "min_dim1 outer=128 length=4096 inner=4095 float16"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sweep min_dimm1 --shape 8,8", "did you mean 'min_dim1'"),
        ("sweep nowhere/mine.py", "no problem file at nowhere/mine.py"),
        ("sweep twice --shape 12,a", "'12,a' is not a shape"),
        ("sweep twice --shape=-4", "at least 0"),
        ("sweep twice --shape 4,4", "twice takes 1 size (length)"),
        ("sweep twice --shape 1000000000000", "needs 12,000.0 GB, and cpu has"),
        ("sweep twice --dtype flaot32", "did you mean 'float32'"),
        ("sweep twice --dtype int8", "twice takes float32, not int8"),
        ("sweep twice --param blok_size=64", "did you mean 'block_size'"),
        ("sweep twice --param block_size", "--param takes NAME=VALUE"),
        ("sweep twice --param block_size=64;rm", "block_size takes whole numbers"),
        ("sweep twice --param block_size=2048", "a block must have 1 to 1024 threads"),
        ("sweep twice --variant simpel", "did you mean 'simple'"),
        ("sweep twice --option speed=1", "unknown option of twice 'speed'"),
        ("sweep twice --trials 0", "at least 1"),
        ("sweep twice --trials 5 --exhaustive", "takes no budget"),
        ("sweep twice --time soon", "must be a duration"),
        ("sweep twice --sampler tpee", "did you mean 'tpe'"),
        ("sweep twice --cache warm", "unknown cache mode"),
        ("sweep twice --seed=-1", "the seed must be"),
        ("sweep twice --results twice.py/under", "cannot write results to"),
        ("check twice --configs 0", "at least 1"),
        ("sweep missing.toml", "cannot read missing.toml"),
    ],
)
def test_bad_input_exits_2_with_one_message(words, message):
    doubling()
    code, out, err = run(*words.split(), "--device", "cpu")
    assert (code, out) == (2, "")
    assert err.startswith("error: ") and message in err and "Traceback" not in err


@pytest.mark.parametrize("words", ["best", "export", "new 1x", "new min_dim1", "new a;b", "list nothing"])
def test_the_other_commands_refuse_bad_input_too(words):
    code, _, err = run(*words.split())
    assert code == 2 and err.startswith("error: ")
    assert list(Path().glob("*.py")) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def tiny(case):", "def tiny(case)", "SyntaxError"),
        ("2 * x,", "2 * z,", r"the reference of twice failed at .*twice.py:13: NameError"),
        ("2 * x,", "x[1:],", r"gives y the shape \(999,\), not \(1000,\)"),
        ("2 * x,", "x.mul_(2),", "changes its input x"),
        ("rand(case.length)", "rand(5)", r"gives x the shape \(5,\)"),
        (
            "block=params.block_size",
            "block=params.blok_size",
            r"twice.py:2\d: .*no parameter 'blok_size'; it has fault, block_size",
        ),
        ("ceil_div(case.length, params.block_size)", "case.length / 8", "a size that is no integer"),
        ("case.x, case.y", "case.x, case.z", "the case has no 'z'"),
        ('Output("length")', 'Output("lenght")', "'lenght' is not one of its axes"),
        ('"twice.cu"', '"thrice.cu"', "cannot read .*thrice.cu"),
        ("return Launch", "Launch", "it must return a Launch"),
    ],
)
def test_a_mistake_in_a_definition_is_named(old, new, message):
    path = Path(f"{doubling()}.py")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(explorer.InputError, match=message):
        sweep("twice")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("case.y, case.length,", "case.y,", "twice takes 5 arguments, and the plan passes 4"),
        ("case.y, case.length", "case.length, case.y", "twice takes a pointer as argument 2"),
        ("case.y, case.length", "case.y, 2**31", "twice cannot take 2147483648 as argument 3"),
        ('Launch("twice"', 'Launch("thrice"', "thrice"),
    ],
)
def test_a_plan_that_does_not_fit_its_kernel_is_named(old, new, message):
    path = Path(f"{doubling()}.py")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(explorer.ExplorerError, match=message):
        sweep("twice")


def test_files_saved_on_windows_are_the_same_source():
    sweep(doubling())
    for path in map(Path, ["twice.py", "twice.cu"]):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    sweep("twice")
    assert list(searched().status) == ["ok"]


def test_a_type_parameter_cannot_carry_code():
    python = Path(f"{doubling()}.py").read_text().replace('{"fault"', '{"T": "float", "fault"')
    write_problem("twice", python, Path("twice.cu").read_text().replace("float* y", "T* y"))
    with pytest.raises(explorer.InputError, match="not a finite number, a boolean or the name of a type"):
        sweep("twice", params={"T": "float; int injected = 1"})


@pytest.mark.skipif(driver.gpu_is_present(), reason="is about a machine with no GPU")
@pytest.mark.parametrize(("present", "words"), [(False, ["--device", "cuda"]), (True, [])])
def test_a_missing_or_unusable_gpu_is_an_error_and_never_a_replay(monkeypatch, present, words):
    monkeypatch.setattr(driver, "gpu_is_present", lambda: present)
    code, out, err = run("sweep", "min_dim1", "--shape", "128,4096,4095", *words)
    assert (code, out) == (2, "")
    assert ("GPU cannot be used" if present else "has no NVIDIA GPU") in err and "driver" in err


@pytest.mark.gpu
def test_a_hidden_gpu_and_a_shape_too_large_for_it_are_refused(monkeypatch):
    code, _, err = run("sweep", "min_dim1", "--shape", "12800,4096,4095")
    assert code == 2 and "needs 859.2 GB" in err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    process = start("sweep", "min_dim1", "--shape", "128,4096,4095")
    out, err = process.communicate()
    assert (process.returncode, out) == (2, "") and "CUDA_VISIBLE_DEVICES is ''" in err


def test_an_error_while_the_report_is_still_loading_is_one_message():
    process = start("sweep", "min_dim1", "--shape", "128,4096,4095", "--param", "block_size=96", "--device", "replay")
    _, err = process.communicate()
    assert process.returncode == 2 and err.startswith("error: no config is legal") and "Traceback" not in err
