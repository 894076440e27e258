"""A file whose marked constants are its parameters."""

import ast
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from explorer.backends.cuda.unit import resources_in
from explorer.backends.pyfile.compiling import build_extension
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.python_files import neighbours, parse
from explorer.backends.pyfile.submission import FileProgram, Submission
from explorer.build.cache import cache_key
from explorer.model.arguments import Scalar
from explorer.model.case import Case
from explorer.model.config import Value
from explorer.model.hardware import Hardware
from explorer.model.named_files import called_name
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.model.trial import Outcome
from explorer.model.variant import Variant

_DRY_RUN_SECONDS = 30
_JIT_SECONDS = 180.0
_COMPILES_WHEN_CALLED = re.compile(rb"torch\.compile|\b(triton|tilelang|helion|cutlass)\b")
_REGISTERS_NAMES = re.compile(rb"TORCH_LIBRARY|\b(class|enum)_\s*<|custom_op|triton_op|torch\.library")


class FileVariant(Variant):
    is_general = False

    def __init__(self, file: Submission, marked: MarkedFile, open_problem: Callable[[], Problem]) -> None:
        """`open_problem` is pickled to the pool, and gives the problem there."""
        self._file, self._marked, self._open_problem = file, marked, open_problem
        super().__init__("file", file.path, marked.params, {}, "sm_50", MAX_ALIGNMENT)

    def lower(self, case: Case, params: Mapping[str, Value], sanitized: bool = False) -> "FileVersion":
        self.plan(case, params)
        file, content = self._file, self._marked.with_values(params)
        return FileVersion(file.name, self.path, content, self._open_problem, case, task_home=file.task_home)

    def compiler(self, hardware: Hardware) -> str:
        return f"load_inline of torch {version('torch')}"

    def dependencies(self) -> list[Any]:
        return [self._marked.skeleton(), [path.read_bytes() for path in neighbours(self.path, self._file.content)]]


@dataclass(frozen=True)
class FileVersion(Submission):
    """The file with one value for each constant. The pool builds its extensions, many versions at once."""

    open_problem: Callable[[], Problem] = field(compare=False)
    case: Case = field(compare=False)

    is_cached = False

    def __post_init__(self) -> None:
        vars(self)["needs_own_process"] = bool(_REGISTERS_NAMES.search(self.content))
        vars(self)["setup_s"] = _JIT_SECONDS * bool(_COMPILES_WHEN_CALLED.search(self.content))

    @property
    def key(self) -> str | None:
        return cache_key(self.path, self.content, str(self.case)) if b"load_inline" in self.content else None

    def compile(self, pooled: bool = False) -> tuple[float, str] | None:
        """The extensions stay in their own cache, so the artifact is only their milliseconds and ptxas's report.
        Outside the pool, they are built when the file asks for them."""
        if not pooled:
            return None
        folders = self.extensions()
        began = time.perf_counter()
        logs = [build_extension(folder, Path(tempfile.gettempdir())) for folder in folders]
        return (time.perf_counter() - began) * 1e3, "\n".join(logs)

    def note_resources(self, artifact: tuple[float, str], outcome: Outcome) -> None:
        outcome.compile_ms, log = artifact
        if "registers" in log:
            outcome.registers, outcome.spill_bytes, outcome.shared_bytes = resources_in(log)

    def extensions(self) -> list[Path]:
        """The folders of the builds that this version asks for. The file may do anything, so it runs in a fork.
        Whatever fails or is missed there shows again in the worker."""
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=self._dry_run, args=[theirs])
        with theirs:
            child.start()
        folders = []
        with ours, suppress(EOFError):
            while ours.poll(_DRY_RUN_SECONDS):
                folders.append(ours.recv())
        child.kill()
        child.join()
        return list(dict.fromkeys(folders))

    def _dry_run(self, report: Connection) -> None:
        """Runs the file on tensors that have no memory, with a stand-in for each extension."""
        import torch

        problem, case = self.open_problem(), self.case
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The worker will print the same again.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # torch then looks for a GPU without starting the driver.
        body = parse(self.path, self.content).body
        places = [each for each in body for node in ast.walk(each) if called_name(node) == "load_inline"]
        is_plain = all(isinstance(each, ast.Assign | ast.Expr) for each in places)

        def note(folder: Path, *_: object) -> MagicMock:
            report.send(folder)
            if is_plain and places and places.pop() and not places:  # There is nothing more to learn.
                os._exit(0)
            return MagicMock()

        with suppress(Exception), torch.no_grad():
            arguments = {
                name: each.default
                if isinstance(each, Scalar)
                else torch.empty(each.shape(case), dtype=getattr(torch, each.dtype(case)), device="meta")
                for name, each in problem.arguments.items()
            }
            FileProgram(self, problem, case, note).run(arguments)
