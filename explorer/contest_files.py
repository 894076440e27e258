"""A KernelBench or GPU MODE file together with the problem that judges it, as `judge`, `tune-file` and `watch` need."""

import ast
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from explorer.backends.pyfile.extensions import most_builds
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.python_files import bound_names, parse, parse_file, task_folder
from explorer.backends.pyfile.submission import EAGER, Submission
from explorer.backends.pyfile.variant import FileVariant
from explorer.build.cache import cache_key
from explorer.build.interface import Build
from explorer.catalog import PackedProblem, ProblemLike, find_problem, with_variant
from explorer.errors import InputError
from explorer.formats.tasks.slicing import slice_file
from explorer.measure.device import Device, DeviceSpec
from explorer.measure.opening import open_device
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.hardware import DeviceKind
from explorer.model.problem import Problem
from explorer.model.trial import Outcome
from explorer.paths import cache_folder, read_file, write_atomically
from explorer.sweeps.request import cases_of

# Compile processes start with these, for their dry runs. torch's own module for extensions would start the driver.
_COMPILER_MODULES = (
    "explorer.backends.pyfile.variant",
    "explorer.formats.tasks.harnesses",
    "explorer.catalog",
    "setuptools",
)


@dataclass(frozen=True)
class FileRequest:
    """What a file is judged by, and on which cases. With none of it given, that is the file's own task."""

    problem: ProblemLike | None = None
    reference: str | os.PathLike[str] | None = None
    shapes: Any = None
    dtypes: Any = None
    options: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.problem is not None and self.reference is not None:
            raise InputError("give --problem or --reference, not both")


class ContestFile:
    def __init__(self, file: Submission, marked: MarkedFile, request: FileRequest) -> None:
        if request.problem is None:
            source = _reference_of(file, request)
            found, file = _problem_from(source), replace(file, task_home=source if source.is_dir() else None)
        else:
            found = find_problem(request.problem)
        self.variant = FileVariant(file, marked, PackedProblem.of(found).open)
        self.problem = with_variant(found, self.variant)
        # The worker calls the original's rival of that name. As the reference itself, it meets only the timed inputs.
        self.problem.rivals = {EAGER: found.reference} if found.harness and callable(found.reference) else {}
        self.stored_as = "file-" + re.sub(r"[^A-Za-z0-9_-]", "_", file.path.stem)
        self.tests: list[Case] = []  # A task's tests are only checked, and its benchmarks are timed too.
        if hasattr(found.harness, "benchmarks") and not (request.shapes or request.options):
            self.cases, self.tests = (list(map(self._case, e)) for e in (found.harness.benchmarks, found.harness.tests))
        else:
            self.cases = cases_of(self.problem, request.shapes, request.dtypes, request.options)

    def tested(self, device: Device, config: Config) -> Iterator[tuple[Case, Outcome]]:
        """The config on each of the task's tests. The device must have one of the cases open."""
        for test in self.tests:
            device.compile_ahead(self.problem, test, [config])
        return ((test, outcome) for test in self.tests if (outcome := device.probe(config, test)))

    def _case(self, values: Mapping[str, Any]) -> Case:
        problem = self.problem
        return problem.case([values[axis] for axis in problem.axes], None, {n: values[n] for n in problem.options})


def device_for_files(spec: DeviceSpec, against: Mapping[str, Build] | None = None) -> closing[Device]:
    if spec.kind is DeviceKind.REPLAY:
        raise InputError("a file is in no recording: use --device cuda or --device cpu")
    spec = replace(spec, most_compilers=most_builds(), compiler_modules=_COMPILER_MODULES)
    return closing(open_device(spec, against, keeps_worker=True))


def reference_files(file: Submission, request: FileRequest) -> list[Path]:
    return [] if request.problem else _files_of(_reference_of(file, request))


def _files_of(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    return [source / "task.yml", source / "reference.py", *source.glob("utils.py"), *source.parent.glob("utils.py")]


def _reference_of(file: Submission, request: FileRequest) -> Path:
    """A KernelBench reference, or a GPU MODE task's folder."""
    if request.reference is not None:
        path = Path(request.reference).expanduser().resolve()
        is_in_task = path.name in ("task.yml", "reference.py") and path.with_name("task.yml").is_file()
        return path.parent if is_in_task else path
    if {"Model", "get_inputs"} <= set(bound_names(parse(file.path, file.content))):
        return file.path
    if folder := task_folder(file.path):
        return folder
    raise InputError(
        f"{file.name} has no Model and get_inputs, and lies in no GPU MODE task: give --problem or --reference"
    )


def _problem_from(source: Path) -> Problem:
    """The problem is made once for each reference, whatever else its file holds."""
    if source.is_dir():
        parts: list[Any] = list(map(read_file, _files_of(source)))
    else:
        wanted = {"Model", "get_inputs"} | {"get_init_inputs"} & set(bound_names(parse_file(source)))
        found = slice_file(source, wanted, {})
        parts = list(map(ast.unparse, found.imports + found.statements))
    definition = cache_folder() / "references" / cache_key(parts)[:16] / "reference.py"
    if not definition.exists():
        from explorer.formats.tasks.starter import starter_files

        python, cuda = starter_files("reference", source, for_files=True)
        write_atomically(definition.with_suffix(".cu"), cuda.encode())
        write_atomically(definition, python.encode())
    return find_problem(definition)
