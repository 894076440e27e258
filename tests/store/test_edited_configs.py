import json
import subprocess
import sys
from pathlib import Path

import pytest
from recorded import trial
from user_files import doubling, environment

import explorer
from explorer.catalog import find_problem
from explorer.model.hardware import EMULATED
from explorer.results.store import TrialWriter
from explorer.runtime.choice import choices

ENTRY = {"problem": "twice", "shape": [1000], "dtype": "float32", "device": "Some GPU", "variant": "simple"}
CLEAN = json.dumps({"format": 1, "configs": [ENTRY | {"params": {"fault": 0, "block_size": 256}}]}, indent=1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('{\n "format', '\ufeff{\r\n "format'),
        ("256", "256.0"),
        ("256", '"256"'),
        ("simple", " Simple"),
        ("twice", "Twice"),
        ("block_size", "BLOCK_SIZE"),
        ("float32", "FP32"),
        ("Some GPU", "Some\u00a0GPU"),
    ],
)
def test_an_export_as_people_and_tools_save_it_gives_the_same_config(old, new):
    problem = find_problem(doubling(block_sizes=[128, 256]))
    Path("team.json").write_bytes(CLEAN.replace(old, new).encode())
    explorer.use("team.json")
    try:
        choice = next(choices(problem, problem.bind(problem.case([1000]), EMULATED)))
    finally:
        explorer.use(None)
    assert old in CLEAN and str(choice.config) == "simple(fault=0, block_size=256)"
    assert choice.reason.endswith("1000 float32 on Some GPU")


def test_an_ascii_terminal_still_gets_the_table():
    with TrialWriter(Path("sweeps/results")) as writer:
        writer.add(trial(phase="runoff", extra='{"rank": 0}'))
    ascii_only = environment() | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-m", "explorer", "best"], env=ascii_only, capture_output=True, check=True)
    assert b"only(number=0)" in done.stdout
