"""Each edit that can change a trial changes the digest, and each one that cannot leaves it alone."""

import dataclasses
import importlib
import os
import random
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from user_files import DOUBLING_CUDA, doubling, searched, sweep

from explorer import Input
from explorer.catalog import find_problem
from explorer.model.fingerprint import UNKNOWN_FILES, variant_digests

PROBLEM = """
from pathlib import Path
import torch
from explorer import Input, Launch, Output, Problem
HERE = Path(__file__).parent
{prelude}
problem = Problem(
    "k", axes=["n"], shapes=[(8,)], arguments={{"x": Input("n"), "y": Output("n")}}, reference=lambda x: x * {factor}
)

@problem.variant("k.cu", {{"block_size": [32]}})
def only(case, params):
    return Launch("twice", grid=1, block=params.block_size, args=[case.x, case.y])
"""
LATE = "def late():\n    import {0}\n    return {0}.K\n"

# Each has the code before the problem, the reference's factor, and other files. `@` stands for the edited digit.
EDITS = {
    "class constant": ("class C:\n    K = @", "C.K", {}),
    "class constant through self": ("class C:\n    K = @\n    def k(self): return self.K", "C().k()", {}),
    "property": ("class C:\n    @property\n    def k(self): return @\nc = C()", "c.k", {}),
    "static method": ("class C:\n    @staticmethod\n    def k(): return @", "C.k()", {}),
    "class method": ("class C:\n    @classmethod\n    def k(cls): return @", "C.k()", {}),
    "base class": ("class B:\n    def k(self): return @\nclass C(B): pass", "C().k()", {}),
    "private attribute": ("class C:\n    def __init__(self, k): self._k = k\nc = C(@)", "c._k", {}),
    "slot": ("class C:\n    __slots__ = ['k']\nc = C()\nc.k = @", "c.k", {}),
    "dataclass default": ("import dataclasses\n@dataclasses.dataclass\nclass C:\n    k: int = @", "C().k", {}),
    "enum": ("import enum\nclass C(enum.Enum):\n    K = @", "C.K.value", {}),
    "named tuple": ("import typing\nclass C(typing.NamedTuple):\n    k: int = @", "C().k", {}),
    "partial": ("import functools\nk = functools.partial(max, @)", "k(0)", {}),
    "cached function": ("import functools\n@functools.cache\ndef k(): return @", "k()", {}),
    "overload": ("import functools\nk = functools.singledispatch(abs)\nk.register(int, lambda _: @)", "k(0)", {}),
    "decorated function": ("@torch.no_grad()\ndef k(): return @", "k()", {}),
    "metaclass": ("class M(type):\n    K = @\nclass C(metaclass=M): pass", "C.K", {}),
    "table entry": ("T = {'k': @}", "T['k']", {}),
    "tensor": ("W = torch.full([2], @.0)", "W[0]", {}),
    "torch module": ("M = torch.nn.LeakyReLU(0.@)", "M(x)", {}),
    "helper": ("import aid", "aid.K", {"aid.py": "K = @"}),
    "helper's import": ("import aid", "aid.k()", {"aid.py": "import b\ndef k(): return b.K", "b.py": "K = @"}),
    "submodule": ("import aid.sub", "aid.sub.K", {"aid/__init__.py": "", "aid/sub.py": "K = @"}),
    "namespace package": ("from aid import sub", "getattr(sub, 'K')", {"aid/sub.py": "K = @"}),
    "helper's base class": ("from aid import B\nclass C(B): pass", "C().K", {"aid.py": "class B:\n    K = @"}),
    "late import": (LATE.format("aid"), "late()", {"aid.py": "from b import K", "b.py": "K = @"}),
    "lazy import": ("lazy import aid", "aid.K", {"aid.py": "K = @"}),
    "helper's lazy import": (
        "import aid",
        "aid.k()",
        {"aid.py": "lazy from b import K\ndef k(): return K", "b.py": "K = @"},
    ),
    "text file": ("", "float((HERE / 'k.txt').read_text())", {"k.txt": "@"}),
    "file in a folder": ("", "float(open(HERE / 'in' / f'k{len(x)}.txt').read())", {"in/k8.txt": "@"}),
}


@pytest.fixture(autouse=True)
def fresh_imports(tmp_path):
    yield
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def write(prelude, factor, files, digit=2, folder="."):
    """Every file keeps its size and its time, as it does after a quick edit."""
    for name, text in {"k.py": PROBLEM.format(prelude=prelude, factor=factor), "k.cu": DOUBLING_CUDA, **files}.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(re.sub(r"@(?![a-z])", str(digit), text))
        os.utime(path, (1e9, 1e9))
    importlib.invalidate_caches()


def digest(path="k"):
    return variant_digests(find_problem(path))["only"]


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_changes_the_digest_and_undoing_it_restores_that(kind):
    digests = []
    for digit in (2, 3, 2):
        write(*EDITS[kind], digit)
        digests.append(digest())
    assert digests[0] == digests[2] != digests[1] and not digests[0].endswith(UNKNOWN_FILES)


@pytest.mark.parametrize("kind", random.Random(0).sample(list(EDITS), 8))
def test_comments_values_of_parameters_and_a_move_change_nothing(kind):
    write(*EDITS[kind], folder="old")
    before = digest("old/k")
    shutil.move("old", "new")
    for path in Path("new").rglob("*.py"):
        path.write_text("# A comment.\n\n" + path.read_text().replace("[32]", "[32, 64]").replace("(8,)", "(9,)"))
    assert digest("new/k") == before


def test_an_edit_to_a_module_that_this_process_has_imported_is_loaded(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "lib")
    files, seen = {"lib/aid.py": "from b import K", "lib/b.py": "K = @"}, {}
    for digit in (2, 3):
        write("import aid", "aid.K", files, digit)
        seen[digest()] = find_problem("k").reference(1)
    assert list(seen.values()) == [2, 3]


def test_a_problem_that_holds_an_edited_module_no_longer_matches_its_trials(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "lib")
    files = {"lib/aid.py": "K = @", "lib/unused.py": "K = @"}
    write("import aid, unused", "aid.K", files)
    problem = find_problem("k")
    before = variant_digests(problem)
    Path("lib/unused.py").write_text("K = 3")
    assert variant_digests(problem) == before
    Path("lib/aid.py").write_text("K = 3")
    assert variant_digests(problem) != before


def test_two_problems_each_get_their_own_helper_of_one_name():
    write("import aid", "aid.K", {"aid.py": "K = @"}, 2, "a")
    write("import aid", "aid.K", {"aid.py": "K = @"}, 3, "b")
    assert [find_problem(path).reference(1) for path in ("a/k", "b/k", "a/k")] == [2, 3, 2]


def test_a_new_field_in_one_of_explorers_classes_changes_nothing():
    write("", "2", {})
    problem = find_problem("k")
    before = variant_digests(problem)
    fields = [("a_later_field", bool, dataclasses.field(default=False, kw_only=True))]
    newer = dataclasses.make_dataclass("Input", fields, bases=(Input,), init=False, eq=False, frozen=True)
    newer.__module__ = Input.__module__
    object.__setattr__(problem.arguments["x"], "__class__", newer)
    vars(problem.arguments["x"])["a_later_field"] = False
    vars(problem)["another_later_field"] = None
    assert variant_digests(problem) == before


def test_saved_tensors_are_swept_again_only_when_they_change():
    python = Path(f"{doubling()}.py").read_text().replace("(1 + torch.rand(case.length)) * 1e-7", "torch.load('x.pt')")
    Path("twice.py").write_text(python)
    counts = []
    for seed in (0, None, 1):
        if seed is not None:
            torch.save(torch.rand(1000, generator=torch.Generator().manual_seed(seed)), "x.pt")
        sweep("twice")
        counts.append(len(searched()))
    assert counts == [1, 1, 2]


def test_a_file_that_the_code_does_not_name_keeps_trials_from_being_reused():
    torch.save(torch.rand(1000), "saved")
    load = "torch.load('DEVAS'.lower()[::-1])"
    python = Path(f"{doubling()}.py").read_text().replace("(1 + torch.rand(case.length)) * 1e-7", load)
    Path("twice.py").write_text(python)
    sweep("twice")
    sweep("twice")
    assert len(searched()) == 2
