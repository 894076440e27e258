"""Folders, memory and files that are not as they should be."""

import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from user_files import DOUBLING_CUDA, DOUBLING_PYTHON, ROOT, doubling, environment, run, sweep, write_problem

import explorer
from explorer.catalog import find_problem
from explorer.results import parts

SUBMISSION = "def custom_kernel(data):\n    import halves\n    return halves.doubled(data[0])\n"
TASK = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return 2 * x
class ModelNew(Model): pass
source = '''
constexpr int block_size = 128;  // tune: 128, 256
'''
def get_inputs(): return [torch.rand(8)]
def get_init_inputs(): return []
"""


def with_rivals(python):
    text = DOUBLING_PYTHON.format(faults=[0], block_sizes=[128]).replace("inputs=tiny,", "rivals={'rival': rival},")
    return write_problem("twice", python + text, DOUBLING_CUDA)


def rival_statuses():
    trials = explorer.load().query("phase == 'rival'")
    return dict(zip(trials.variant, trials.status, strict=True))


@pytest.mark.parametrize("mode", [0o555, 0o000], ids=["read-only", "closed"])
def test_a_home_that_cannot_be_written_gives_no_traceback(mode):
    home = Path("home").resolve()
    home.mkdir(mode)
    variables = {name: value for name, value in environment().items() if not name.startswith(("EXPLORER_", "XDG_"))}
    # Root may write anywhere, until it gives that right up.
    plain_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    Path("task.py").write_text(TASK)

    def attempt(*words):
        command = [*plain_user, sys.executable, "-m", "explorer", *words]
        done = subprocess.run(command, env=variables | {"HOME": str(home)}, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    code, said = attempt("sweep", doubling(), "--device", "cpu", "--no-report")
    assert code == 0 or (not mode and "EXPLORER_DATA" in said), said
    assert f"{home}/.cache/explorer" in attempt("doctor")[1]
    code, said = attempt("tune-file", "task.py", "--device", "cpu")
    assert code and "Permission denied" in said and "EXPLORER_CACHE" in said


def test_an_emulated_shape_is_held_to_this_machines_memory():
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    code, _, err = run("sweep", doubling(), "--shape", memory // 11, "--device", "cpu")
    assert code == 2 and f"cpu has {memory / 1e9:,.1f} GB" in err


def test_memory_that_runs_out_in_the_worker_is_one_message(python):
    script = f"""
    import resource
    from explorer.cli.app import main
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    main(["sweep", {doubling()!r}, "--shape", "600000000", "--device", "cpu", "--no-report"])
    """
    Path("twice.py").write_text(Path("twice.py").read_text().replace("inputs=tiny,", ""))
    done = python(script)
    assert done.returncode and ("ran out of memory" in done.stderr or "cpu has" in done.stderr), done.stderr


@pytest.mark.parametrize(("values", "said"), [(10, "no config is legal"), (40, "gave up looking")])
@pytest.mark.parametrize("command", ["sweep", "check"])
def test_a_search_that_gives_up_says_so(command, values, said, monkeypatch):
    monkeypatch.setattr("explorer.search.draws.GIVE_UP_AFTER", 2000)
    monkeypatch.setattr("explorer.sweeps.case_sweep.GIVE_UP_AFTER", 2000)
    python = Path(f"{doubling()}.py").read_text().replace('"block_size": [128]', '"block_size": [2048]')
    Path("twice.py").write_text(python.replace('{"fault"', f'{{**dict.fromkeys("abc", range({values})), "fault"'))
    code, _, err = run(command, "twice", "--shape", 1000, "--device", "cpu")
    assert code == 2 and said in err and "1 to 1024 threads" in err


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_utf_16_source_is_named_as_such(encoding):
    Path(f"{doubling()}.cu").write_text(DOUBLING_CUDA, encoding)
    code, _, err = run("check", "twice", "--device", "cpu")
    assert code == 2 and "twice.cu is UTF-16" in err


def test_a_rival_may_import_a_sibling_inside_its_function(monkeypatch):
    with_rivals("def rival(x):\n    import helpers\n    return helpers.doubled(x)\n")
    problem = find_problem("twice")
    Path("twice.py").write_text(Path("twice.py").read_text() + "# This edit makes the worker load a copy.")
    Path("entry").mkdir()
    for sibling in ("helpers.py", "entry/halves.py"):
        Path(sibling).write_text("def doubled(x): return 2 * x")
    entry = Path("entry/submission.py").resolve()
    entry.write_text(SUBMISSION)
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    sweep(problem, against=[entry])
    assert rival_statuses() == {"rival": "ok", "submission.py": "ok"}


def test_a_rival_that_returns_another_shape_is_wrong():
    sweep(with_rivals("def rival(x):\n    return 2 * x[1:]\n"))
    assert rival_statuses() == {"rival": "wrong"}


def test_arrow_is_given_no_memory_that_python_owns(monkeypatch):
    """Arrow's threads abort the process if they free such memory while Python exits."""

    class Watched(bytes):
        def __del__(self):
            events.append("freed")

    class Format:
        def make_fragment(self, buffer):
            events.append("scanned")
            return parquet.make_fragment(buffer)

    events, parquet = [], parts._PARQUET
    monkeypatch.setattr(parts, "read_file", lambda path, *limit: Watched(path.read_bytes()))
    monkeypatch.setattr(parts, "_PARQUET", Format())
    assert isinstance(parts.read_part(ROOT / "tests/store/format_1/results/part-0.parquet"), pa.Table)
    assert events == ["freed", "scanned"]
