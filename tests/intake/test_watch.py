import json
from contextlib import contextmanager
from pathlib import Path

from user_files import doubling, start, sweep

FILE = """
import time, torch
class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x
def get_inputs():
    return [torch.rand(100)]
A = 0  # tune: 1, 2, 3
B = 0  # tune: 1, 2
class ModelNew(torch.nn.Module):
    def forward(self, x):
        time.sleep((PAUSE + 2 * ((A, B) != (2, 1))) / 1e3)
        return 2 * x
PAUSE = 0
"""


@contextmanager
def watching(*words):
    with start("watch", *words, "--device", "cpu", "--json") as process:
        try:
            yield lambda: json.loads(process.stdout.readline())
        finally:
            process.kill()


def edit(name, old, new):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def test_each_save_of_a_file_is_tuned_from_the_last_winners():
    Path("file.py").write_text(FILE)
    with watching("file.py") as update:
        first = update()
        assert (first["verdict"], first["params"]) == ("first", {"A": 2, "B": 1})
        edit("file.py", "PAUSE = 0", "PAUSE = 3")
        slower = update()
        assert (slower["verdict"], slower["params"], slower["previous_us"]) == (
            "slower",
            first["params"],
            first["time_us"],
        )
        edit("file.py", "PAUSE = 3", "PAUSE = (")
        assert "is not Python" in update()["cause"]
        edit("file.py", "PAUSE = (", "PAUSE = 0.0")
        faster = update()
        assert (faster["verdict"], faster["previous_us"]) == ("faster", slower["time_us"])
        assert "eager PyTorch" in faster["speedups"]


def test_a_problem_is_swept_again_when_its_kernel_is_saved():
    with watching(doubling()) as update:
        assert update()["verdict"] == "first"
        edit("twice.cu", "__global__", "nonsense __global__")
        failed = update()
        assert failed["verdict"] == "failed" and "nonsense" in failed["cause"]
        edit("twice.cu", "nonsense", "")
        assert update()["previous_us"]


def test_a_second_sweep_keeps_the_inputs_unless_they_may_differ():
    def times_made(**keywords):
        sweep("twice", **keywords)
        return len(Path("made").read_text())

    doubling()
    note = "open('made', 'a').write('.' * ((torch.initial_seed(), case.length) == (1, 1000)))"  # It is resident.
    edit("twice.py", "    import torch\n", f"    import torch\n    {note}\n")
    first = times_made()
    edit("twice.cu", "__global__", "static __global__")
    assert times_made() == first > 0
    assert (after_fresh := times_made(fresh=True)) > first
    edit("twice.py", "2 * x", "x + x")
    assert times_made() > after_fresh
