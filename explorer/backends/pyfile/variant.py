"""A file whose marked constants are its parameters."""

import os
import pickle
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from explorer.backends.pyfile.extensions import build_extension
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.python_files import neighbours
from explorer.backends.pyfile.submission import FileProgram, Submission
from explorer.build.cache import cache_key
from explorer.model.arguments import Scalar
from explorer.model.case import Case
from explorer.model.config import Value
from explorer.model.hardware import Hardware
from explorer.model.plan import MAX_ALIGNMENT
from explorer.model.problem import Problem
from explorer.model.trial import Outcome
from explorer.model.variant import Variant
from explorer.processes import ChildDied, ChildTimedOut, deadline, fork_server

_DRY_RUN_SECONDS = 60
_REGISTERS_NAMES = re.compile(rb"TORCH_LIBRARY|\b(class|enum)_\s*<|custom_op|triton_op|torch\.library")


class FileVariant(Variant):
    is_general = False

    def __init__(self, file: Submission, marked: MarkedFile, open_problem: Callable[[], Problem]) -> None:
        """`open_problem` is pickled to the pool, and gives the problem there."""
        self._file, self._marked, self._open_problem = file, marked, open_problem
        super().__init__("file", file.path, marked.params, {}, "sm_50", MAX_ALIGNMENT)

    def lower(self, case: Case, params: Mapping[str, Value], sanitized: bool = False) -> "FileVersion":
        self.plan(case, params)
        return FileVersion(self._file.name, self.path, self._marked.with_values(params), self._open_problem, case)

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
    setup_s = 0.0

    def __post_init__(self) -> None:
        vars(self)["needs_own_process"] = bool(_REGISTERS_NAMES.search(self.content))

    @property
    def key(self) -> str | None:
        return cache_key(self.path, self.content, str(self.case)) if b"load_inline" in self.content else None

    def compile(self, pooled: bool = False) -> float:
        """The extensions stay in their own cache, so the artifact is only the milliseconds that they took."""
        folders = self.extensions()
        began = time.perf_counter()
        for folder in folders:
            build_extension(folder, Path(tempfile.gettempdir()) if pooled else None)
        return (time.perf_counter() - began) * 1e3

    def note_resources(self, artifact: float, outcome: Outcome) -> None:
        outcome.compile_ms = artifact

    def extensions(self) -> list[Path]:
        """The folders of the builds that this version asks for. The file may do anything, so it runs in a process of
        its own, which has not touched CUDA. Whatever fails or is missed there shows again in the worker."""
        child = fork_server("torch").spawn()
        try:
            child.create("pickle:loads", pickle.dumps(self))
            return child.call("_dry_run")
        except (ChildDied, ChildTimedOut):
            return []
        finally:
            child.kill()

    def _dry_run(self) -> list[Path]:
        """Runs the file on tensors that have no memory, with a stand-in for each extension."""
        import torch

        problem, case, folders = self.open_problem(), self.case, list[Path]()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The worker will print the same again.

        def note(folder: Path, *_: object) -> MagicMock:
            folders.append(folder)
            return MagicMock()

        with suppress(Exception), deadline(_DRY_RUN_SECONDS), torch.no_grad():
            arguments = {
                name: each.default
                if isinstance(each, Scalar)
                else torch.empty(each.shape(case), dtype=getattr(torch, each.dtype(case)), device="meta")
                for name, each in problem.arguments.items()
            }
            FileProgram(self, problem, case, note).run(arguments)
        return list(dict.fromkeys(folders))
