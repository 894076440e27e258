"""A problem on its way to another machine, with the files that it needs there."""

import ast
import glob  # unlike pathlib's, it passes over hidden files
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from explorer.backends.pyfile.submission import Submission
from explorer.build.cache_limit import note_growth
from explorer.catalog import Bundle, Origin
from explorer.errors import ExplorerError, InputError
from explorer.model.fingerprint import senders_digests, variant_digests
from explorer.model.problem import Problem
from explorer.paths import cache_folder

MAX_BYTES = 1 << 30
_FILE_NAME = re.compile(r"[^\0\n]{0,200}[^\0\n/.]\.\w{1,12}")
_FOLDER_NAME = re.compile(r"[\w./ -]{1,200}")
_FIELD = re.compile(r"\{[^{}]*\}|%[sd]")

Files = Mapping[Path, bytes]


@dataclass(frozen=True)
class Parcel:
    """The small part, which goes with every task. A worker asks for the files once, and keeps them under `key`."""

    bundle: Bundle
    key: str
    working_folder: Path
    digests: dict[str, str]  # as the sender sees them, so that any worker can resume another's trials
    against: Mapping[str, Submission]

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
        bundle, origin = self.bundle, self.bundle.origin
        if origin:
            files = {self.mirrored(path): content for path, content in origin.python_files.items()}
            bundle = replace(bundle, origin=Origin(self.mirrored(origin.path), files))
        problem = bundle.open()
        if _is_built_in(bundle) and variant_digests(problem) != self.digests:
            raise InputError(f"a worker has another {problem.name}: install the same explorer and Python there")
        for variant in () if _is_built_in(bundle) else problem.variants.values():
            variant.reload(lambda path: path if path.is_relative_to(self.root) else self.mirrored(path))
        senders_digests[problem] = dict(self.digests)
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
                if not self.root.exists():  # else another worker on this machine was quicker
                    raise
        note_growth(sum(map(len, files.values())))


def pack(problem: Problem, against: Mapping[str, Submission]) -> tuple[Parcel, Files]:
    bundle = Bundle.of(problem)
    variants = [] if _is_built_in(bundle) else list(problem.variants.values())
    origins = [
        *filter(None, [bundle.origin]),
        *(Origin(each.path, {each.path: each.content}) for each in against.values()),
    ]
    for variant in variants:
        variant.reload()
    paths = {path for variant in variants for path in variant.files()}
    files = _read(problem.name, paths.union(*map(_named_files, origins)))
    for origin in origins:
        files |= origin.python_files  # as they were when they were loaded
    key = hashlib.sha256(bytes(Path.cwd()))
    for path, content in sorted(files.items()):
        key.update(bytes(path) + hashlib.sha256(content).digest())
    return Parcel(bundle, key.hexdigest()[:32], Path.cwd(), variant_digests(problem), against), files


def _is_built_in(bundle: Bundle) -> bool:
    return bundle.origin is None and bundle.pickled is None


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


def _named_files(origin: Origin) -> set[Path]:
    """What the definition names by a relative path, and the modules beside it that it imports. Nothing else in its
    folder leaves this machine, since that folder may be the user's home."""
    home, unread = origin.path.parent, dict(origin.python_files)
    modules, texts = set(unread), set[str]()
    while unread:
        path, content = unread.popitem()
        with suppress(SyntaxError, ValueError):  # a module that is imported late fails when it is
            nodes = list(ast.walk(ast.parse(content)))
            texts.update(_texts(nodes))
            for module in set(_imported(nodes, path, home)) - modules:
                modules.add(module)
                unread[module] = module.read_bytes()
    relative = [text for text in texts if not text.startswith(("/", "~")) and "**" not in text]
    folders = {Path.cwd(), *(module.parent for module in modules)}
    for _ in range(2):  # as in HERE / "data" / "large" / "x.pt"
        named = (folder / text for folder in folders for text in relative if _FOLDER_NAME.fullmatch(text))
        folders = folders | {Path(os.path.normpath(each)) for each in named if each.is_dir()}
    found = (
        Path(os.path.normpath(folder / match))
        for folder in folders
        for text in filter(_FILE_NAME.fullmatch, relative)
        for match in (text, *glob.glob(_FIELD.sub("*", text), root_dir=folder))  # noqa: PTH207
    )
    return modules | {path for path in found if path.is_file()}


def _texts(nodes: list[ast.AST]) -> Iterator[str]:
    """Every string, with `{}` for each field of an f-string."""
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value
        elif isinstance(node, ast.JoinedStr):
            yield "".join(str(part.value) if isinstance(part, ast.Constant) else "{}" for part in node.values)


def _imported(nodes: list[ast.AST], importer: Path, home: Path) -> Iterator[Path]:
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                place = importer.parents[level - 1] if level else home
                for part in filter(None, f"{package}.{alias.name}".split(".")):
                    place /= part
                    yield from filter(Path.is_file, (place.with_suffix(".py"), place / "__init__.py"))
