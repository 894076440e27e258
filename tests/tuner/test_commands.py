"""What a newcomer types in the first hour."""

import os
import shlex
import threading
from pathlib import Path

import pytest
import torch
from user_files import doubling, run, sweep

import explorer
from explorer.catalog import find_problem
from explorer.paths import read_file
from explorer.results import parts
from explorer.sweeps.request import cases_of
from explorer.units import rate, size

HEADLINE = ["sweep", "min_dim1", "--shape", "128,4096,4095", "--device", "replay", "--trials", 4, "--no-report"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("twcie", "did you mean 'twice'?"),
        ("./twcie.py", "did you mean 'twice'?"),
        ("elsewhere", "has no elsewhere.py"),
        ("plan.toml", "plan.toml is no problem"),
        ("alone.cu", "needs a problem file beside it, alone.py"),
    ],
)
def test_a_problem_that_is_not_found_says_what_is_here(name, said):
    doubling()
    Path("alone.cu").touch()
    code, _, err = run("list", name)
    assert code == 2 and said in err


def test_a_kernel_names_the_problem_beside_it():
    assert find_problem(f"{doubling()}.cu").name == "twice"


def test_the_next_command_after_new_can_be_pasted():
    words = shlex.split(run("new", "my dir/mine")[1].rpartition("then ")[2])
    assert words == ["explorer", "sweep", "my dir/mine"] and find_problem(words[2]).name == "mine"


def test_new_takes_no_name_that_would_hide_a_module():
    assert run("new", "copy")[0] == 2 and not Path("copy.py").exists()


@pytest.mark.parametrize("command", ["best", "report"])
def test_a_stored_name_reads_each_part_once_and_another_spelling_is_found(command, monkeypatch):
    run(*HEADLINE)
    reads, read_part = [], parts.read_part
    monkeypatch.setattr(parts, "read_part", lambda path, *rest: reads.append(path) or read_part(path, *rest))
    exact = run(command, "min_dim1")
    assert exact[0] == 0 and reads == list(Path("sweeps/results").glob("*.parquet"))
    assert run(command, "MIN_dim1") == exact
    assert run(command, "fps") == (2, "", "error: unknown problem 'fps' in sweeps/results; known: min_dim1\n")


def test_python_takes_a_torch_device_and_returns_a_short_standing():
    (standing,) = sweep(doubling(), device=torch.device("cpu"))
    assert repr(standing).startswith("<Standing of twice length=1000 float32 on cpu: simple(")
    assert {"sweep", "kernel", "ops"} <= set(dir(explorer))


def test_a_list_of_numbers_is_one_shape_where_a_number_is_none():
    assert [case.shape for case in cases_of(find_problem("fps"), [2, 64, 8], None, None)] == [(2, 64, 8)]
    assert [case.shape for case in cases_of(find_problem("histogram"), [2, 64], None, None)] == [(2,), (64,)]


def test_tiny_and_huge_figures_keep_their_digits():
    assert [size(each) for each in (420, 4200, 8.6e9)] == ["420 B", "4.2 KB", "8.6 GB"]
    assert [rate(each) for each in (0.0921, 48.26, 1234.4)] == ["0.0921", "48.3", "1,234"]


@pytest.mark.parametrize("is_pipe", [False, True])
def test_a_file_is_read_up_to_its_limit(is_pipe):
    def written(count):
        path = Path(str(count))
        if is_pipe:
            os.mkfifo(path)
        writer = threading.Thread(target=path.write_bytes, args=[b"x" * count])
        writer.start()
        writer.join(0 if is_pipe else None)
        return path

    assert read_file(written(1 << 20), 1 << 20) == b"x" * (1 << 20)
    with pytest.raises(explorer.InputError, match="over the limit of 1 MiB"):
        read_file(written((1 << 20) + 1), 1 << 20)
