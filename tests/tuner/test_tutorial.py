"""Follows docs/tutorial.md word for word, in an empty folder."""

import ast
import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from user_files import ROOT, environment, run

import explorer
from explorer.runtime.kernel import emulate

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
FILES = dict(re.findall(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)```", TUTORIAL, re.DOTALL))
COMMANDS = re.findall(r"```sh\n(.*?)\n```", TUTORIAL)


@pytest.fixture(autouse=True)
def saved_files(private_folders):
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.mark.gpu
def test_on_a_gpu():
    programs = {"explorer": [sys.executable, "-m", "explorer"], "python": [sys.executable]}
    for program, *words in map(shlex.split, COMMANDS):
        done = subprocess.run([*programs[program], *words], env=environment(), capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith("your best for this case\n")
    assert "torch.softmax" in Path("reports/my_softmax.html").read_text()


def test_on_the_emulator_with_a_smaller_shape(capsys):
    check, sweep, _ = (shlex.split(command.replace("4096,4096", "8,256"))[1:] for command in COMMANDS)
    assert run(*check)[0] == 0
    code, out, _ = run(*sweep, "--device", "cpu", "--trials", 3)
    assert code == 0 and "x torch.softmax" in out and Path("reports/my_softmax.html").exists()
    assert json.loads(run("best", "my_softmax.py", "--json")[1])["configs"][0]["shape"] == [8, 256]
    Path("call.py").write_text(FILES["call.py"].replace('4096, 4096, device="cuda"', "8, 256"))
    with emulate():
        runpy.run_path("call.py")
    assert "row_in_registers(" in capsys.readouterr().out


def test_it_shows_the_example():
    assert {path.name: path.read_text() for path in ROOT.glob("examples/my_softmax/my_*")}.items() < FILES.items()


@pytest.mark.parametrize(
    "path",
    sorted(ROOT.glob("examples/*/*.py")) + sorted(ROOT.glob("variants/*/*.py")),
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_examples_and_families_import_only_public_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("explorer"):
            assert node.module == "explorer" and {each.name for each in node.names} <= set(explorer.__all__)
        if isinstance(node, ast.Import):
            assert not any(each.name.startswith("explorer.") for each in node.names)


def test_the_matrix_product_is_right_and_shown_in_flops(device):
    code, out, _ = run(
        "sweep", ROOT / "examples/matmul", "--shape", "70,130,33", "--trials", 3, "--device", device, "--no-report"
    )
    assert code == 0 and "TFLOP/s" in out and "GB/s" not in out and "failed" not in out
