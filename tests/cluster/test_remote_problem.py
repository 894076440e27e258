from pathlib import Path

import pytest
import torch
from user_files import doubling, run, searched, sweep

from explorer.catalog import find_problem
from explorer.errors import InputError
from explorer.model.fingerprint import variant_digests
from explorer.sweeps.cluster import remote_problem

FILES = {
    "kernels/scale/scale.py": """
from pathlib import Path
from explorer import Input, Launch, Output, Problem
from sizes import BLOCK

def saved(case):
    import torch
    return torch.load(Path(__file__).parent / "data" / f"x_{case.n}.pt") + torch.load("offset.pt")

problem = Problem("scale", axes=["n"], arguments={"x": Input("n"), "y": Output("n")}, reference=lambda x: 6 * x,
                  inputs=saved, awkward={})

@problem.variant("scale.cu", {"spare": [0, 1]}, include_dirs=["../../library"])
def simple(case, params):
    return Launch("scale", grid=1, block=BLOCK, args=[case.x, case.y])
""",
    "kernels/scale/sizes.py": "BLOCK = 32",
    "kernels/scale/scale.cu": """
#include "../shared/two.cuh"
#include <maths/three.h>
__global__ void scale(const float* x, float* y) { y[threadIdx.x] = two * three * x[threadIdx.x]; }
""",
    "kernels/shared/two.cuh": "constexpr float two = 2;",
    "library/maths/three.h": "constexpr float three = 3;",
    "theirs/submission.py": "from factors import SIX\ndef custom_kernel(data):\n    return SIX * data[0]",
    "theirs/factors.py": "SIX = 6",
    "library/.git/config": "private",
    "kernels/scale/notes.txt": "private",
    "kernels/scale/data/other.pt": "private",
    "kernels/scale/data/.x_hidden.pt": "private",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    monkeypatch.chdir(tmp_path / "project")
    torch.save(torch.arange(32.0), "kernels/scale/data/x_32.pt")
    torch.save(torch.ones(32), "offset.pt")
    return tmp_path / "project"


def test_a_problem_runs_on_workers_that_cannot_see_its_files(project, scheduler, tmp_path, monkeypatch):
    def pack_and_remove(*arguments):
        packed = remote_problem.pack(*arguments)
        for each in list(project.iterdir()):
            each.rename(tmp_path / f"away-{each.name}")
        return packed

    monkeypatch.setattr("explorer.sweeps.cluster.dispatch.pack", pack_and_remove)
    monkeypatch.setenv("EXPLORER_RESULTS", str(tmp_path / "results"))
    (standing,) = sweep(
        "kernels/scale", "cpu", shapes=[32], scheduler=scheduler, exhaustive=True, against="theirs/submission.py"
    )
    assert {rival.variant: rival.status for rival in standing.rivals}["submission.py"] == "ok"
    assert searched().status.isin(["ok", "stopped"]).tolist() == [True, True]
    assert standing.winner.extras["definition"] == f"{project}/kernels/scale/scale.py:scale"
    assert standing.winner.extras["command"].startswith("explorer sweep kernels/scale/scale.py:scale ")
    for each in tmp_path.glob("away-*"):
        each.rename(project / each.name.removeprefix("away-"))
    assert standing.winner.source_digest == variant_digests(find_problem("kernels/scale"))["simple"]


def test_only_what_the_definition_names_leaves_the_machine(project):
    Path("kernels/scale/late.py").write_text('TABLE = "table.npy"')
    Path("kernels/scale/table.npy").write_text("wanted")
    with Path("kernels/scale/scale.py").open("a") as file:
        file.write("def rival():\n    import late\n    return f'{late}', '*', '.', '..', '/etc/os-release', '**/*.txt'")
    _, files = remote_problem.pack(find_problem("kernels/scale"), {})
    names = sorted(path.name for path in files)
    assert " ".join(names) == "late.py offset.pt scale.cu scale.py sizes.py table.npy three.h two.cuh x_32.pt"


def test_too_much_to_send_is_refused_by_name(project, monkeypatch):
    monkeypatch.setattr(remote_problem, "MAX_BYTES", 100)
    with pytest.raises(InputError, match=r"too much to send.*\.pt"):
        remote_problem.pack(find_problem("kernels/scale"), {})


def test_a_worker_with_another_built_in_is_refused():
    packed, _ = remote_problem.pack(find_problem("min_all"), {})
    assert packed.open() is find_problem("min_all")
    packed.digests[next(iter(packed.digests))] = "older"
    with pytest.raises(InputError, match="install the same explorer"):
        packed.open()


def test_a_mistake_in_the_definition_points_at_the_users_own_file(scheduler):
    doubling()
    Path("twice.py").write_text(Path("twice.py").read_text().replace("case.y,", "case.z,"))
    code, _, err = run("sweep", "twice", "--device", "cpu", "--scheduler", scheduler)
    assert code == 2 and f"failed at {Path.cwd()}/twice.py:" in err and "no 'z'" in err
