"""A problem on its way to another machine, with the files that it needs there."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from explorer.backends.pyfile.submission import Submission
from explorer.build.cache_limit import note_growth
from explorer.catalog import PackedProblem, defined_in, definition_of
from explorer.errors import ExplorerError, InputError
from explorer.model.fingerprint import senders_digests, variant_digests
from explorer.model.named_files import imported_files, named_files, named_folders, nodes_in, texts_in
from explorer.model.problem import Problem
from explorer.paths import cache_folder

MAX_BYTES = 1 << 30

Files = Mapping[Path, bytes]


@dataclass(frozen=True)
class RemoteProblem:
    """The small part, which goes with every task. A worker asks for the files once, and keeps them under `key`."""

    packed: PackedProblem
    key: str
    working_folder: Path
    digests: dict[str, str]  # The sender computes these, so that any worker can resume another's trials.
    against: Mapping[str, Submission]
    definition: str

    @property
    def root(self) -> Path:
        """On a worker, this folder stands for the sender's `/`."""
        return cache_folder().absolute() / "bundles" / self.key

    def mirrored(self, path: Path) -> Path:
        return self.root / os.path.normpath(path).lstrip("/")

    def unpack(self, fetch: Callable[[], Files]) -> None:
        try:
            if not self.root.exists():
                self._write(fetch())
            self.mirrored(self.working_folder).mkdir(parents=True, exist_ok=True)
            os.utime(self.root)
        except OSError as error:
            raise ExplorerError(f"a worker cannot write to its cache, {cache_folder()}: {error.strerror}") from None

    def open(self) -> Problem:
        packed = self.packed
        if packed.path:
            files = {self.mirrored(path): content for path, content in packed.python_files.items()}
            packed = replace(packed, path=self.mirrored(packed.path), python_files=files)
        problem = packed.open()
        if _is_built_in(packed) and variant_digests(problem) != self.digests:
            raise InputError(f"a worker has another {problem.name}: install the same explorer and Python there")
        for variant in () if _is_built_in(packed) else problem.variants.values():
            variant.reload(lambda path: path if path.is_relative_to(self.root) else self.mirrored(path))
        senders_digests[problem], defined_in[problem] = dict(self.digests), self.definition
        return problem

    def rivals(self) -> dict[str, Submission]:
        return {name: replace(each, path=self.mirrored(each.path)) for name, each in self.against.items()}

    def _write(self, files: Files) -> None:
        self.root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.root.parent, prefix="_") as scratch:
            whole = Path(scratch, "whole")
            whole.mkdir(mode=0o700)
            for path, content in files.items():
                copy = whole / self.mirrored(path).relative_to(self.root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
            try:
                whole.rename(self.root)
            except OSError:
                if not self.root.exists():  # Otherwise another worker on this machine was quicker.
                    raise
        note_growth(sum(map(len, files.values())))


def pack(problem: Problem, against: Mapping[str, Submission]) -> tuple[RemoteProblem, Files]:
    packed = PackedProblem.of(problem)
    variants = [] if _is_built_in(packed) else list(problem.variants.values())
    origins = [packed, *(PackedProblem(each.name, each.path, {each.path: each.content}) for each in against.values())]
    for variant in variants:
        variant.reload()
    paths = {path for variant in variants for path in variant.files()}
    files = _read(problem.name, paths.union(*map(_named_files, origins)))
    for origin in origins:
        files |= origin.python_files  # These are sent as they were when they were loaded.
    key = hashlib.sha256(bytes(Path.cwd()))
    for path, content in sorted(files.items()):
        key.update(bytes(path) + hashlib.sha256(content).digest())
    digests, definition = variant_digests(problem), definition_of(problem)
    return RemoteProblem(packed, key.hexdigest()[:32], Path.cwd(), digests, against, definition), files


def _is_built_in(packed: PackedProblem) -> bool:
    return packed.path is None and packed.pickled is None


def _read(name: str, paths: set[Path]) -> dict[Path, bytes]:
    try:
        sizes = {path: path.stat().st_size for path in paths}
        if sum(sizes.values()) > MAX_BYTES:
            raise InputError(
                f"{name} names over {MAX_BYTES >> 30} GiB of files, too much to send: put large inputs such as "
                f"{max(sizes, key=sizes.__getitem__)} on the workers, and name them by an absolute path"
            )
        return {path: path.read_bytes() for path in paths}
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _named_files(packed: PackedProblem) -> set[Path]:
    """What the definition names by a relative path, and the modules beside it that it imports. Nothing else in its
    folder leaves this machine, since that folder may be the user's home."""
    modules = {path: nodes_in(path, content) for path, content in packed.python_files.items()}
    for path, nodes in list(modules.items()):
        modules = imported_files(nodes, path, [(packed.path or path).parent], on_path=False) | modules
    texts = {text for nodes in modules.values() for text in texts_in(nodes) if not text.startswith(("/", "~"))}
    folders = named_folders(texts, {Path.cwd(), *(module.parent for module in modules)})
    return set(modules).union(*(named_files(text, folders) for text in texts))
