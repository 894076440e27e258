"""Runs the commands of a `load_inline` build, and gets round torch's headers, which take nearly all of their time.
g++ reads those precompiled, and nvcc gets only the kernels. What fails that way is built as torch would build it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from explorer.backends.cuda.source import digest_of
from explorer.backends.pyfile.splitting import TORCH_INCLUDE, CannotSplit, split
from explorer.build.cache_limit import note_growth
from explorer.model.trial import Status, TrialFailure
from explorer.paths import write_atomically
from explorer.processes import deadline

BUILD_SECONDS = 900
_MESSAGE_LINES = 12
_TENSORS = "#include <torch/types.h>\n"
_BINDINGS = _TENSORS + "#include <torch/csrc/Exceptions.h>\n#include <torch/csrc/utils/pybind.h>\n"
_WHOLE_API = re.compile(r'#include [<"]torch/(?:extension|torch|all)\.h[>"]')
_USES_PYBIND = re.compile(r"PYBIND11|pybind11|py::")
_NEEDS_WHOLE_API = re.compile(r"TORCH_LIBRARY|torch::(?:nn|autograd|cuda|NoGradGuard)")
_NOT_FOR_HALVES = re.compile(r"-rdc|relocatable|-dc\b|default-stream|-include\b|--include-path|--(un)?define-macro")
_STATIC_STUBS = "--static-global-template-stub"  # From CUDA 13, other units cannot launch a template unless it is off.
# The kernels alone give these errors, so building the whole would only give them again.
_KERNELS_OWN_FAULT = re.compile(r"static assertion failed|ptxas error")


class _Step(NamedTuple):
    command: str
    file: str
    output: str


def build_extension(folder: Path, failures: Path | None = None) -> str:
    """Gives what ptxas reported. Raises TrialFailure with the compiler's message. Builds that share a `failures`
    folder meet each error once."""
    with deadline(BUILD_SECONDS), FileLock(folder / "building"):
        if not any(_has_checksum(library) for library in folder.glob("*.so")):
            _Compiler(folder, failures).build()
            note_growth(sum(path.stat().st_size for path in folder.glob("*") if path.suffix in (".o", ".so")))
        (folder / "log").touch()  # The cache is trimmed of what was used longest ago.
        return (folder / "log").read_text()


def path_with_ninja() -> str:
    """pip puts ninja beside Python, which is on the path only in an activated environment."""
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), sysconfig.get_path("scripts")]))


class _Compiler:
    def __init__(self, folder: Path, failures: Path | None) -> None:
        self._folder, self._failures = folder, failures
        listed = json.loads(self._run("ninja -t compdb"))
        self._steps = [_Step(each["command"], each["file"], each["output"]) for each in listed if each["command"]]
        self._cxx = next(shlex.split(each.command)[0] for each in self._steps if each.file.endswith(".cpp"))

    def build(self) -> None:
        compiles = [step for step in self._steps if step.output.endswith(".o")]
        with ThreadPoolExecutor(len(compiles)) as threads:
            logs = list(threads.map(self._compile, compiles))
        for step in self._steps:
            if step not in compiles:
                self._run(step.command)
        (self._folder / "log").write_text("\n".join(logs))
        _write_checksum(next(self._folder.glob("*.so")))

    def _compile(self, step: _Step) -> str:
        text, is_cuda = (self._folder / step.file).read_text(errors="surrogateescape"), step.file.endswith(".cu")
        command = step.command + " --resource-usage" * is_cuda
        step = step._replace(command=command)
        try:
            if TORCH_INCLUDE.search(text) and is_cuda:
                return self._in_halves(step, text)
            if TORCH_INCLUDE.search(text):
                return self._with_precompiled(shlex.split(command)[1:], text, step.output)
        except CannotSplit:
            if not (_USES_PYBIND.search(text) or _NEEDS_WHOLE_API.search(text)):
                with suppress(TrialFailure):  # The tensors alone take nvcc half the time.
                    return self._in_place_of(step, _WHOLE_API.sub(_TENSORS.strip(), text), "light", step.output)
        except TrialFailure as failure:
            if _KERNELS_OWN_FAULT.search(failure.message):
                raise
        return self._shared(command, text, step.output)

    def _in_halves(self, step: _Step, text: str) -> str:
        settings = (os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND"))
        if _NOT_FOR_HALVES.search(step.command) or any(settings):
            raise CannotSplit("its flags reach both halves")
        halves = split(text)
        if halves.has_templates and _STATIC_STUBS in self._run(f"{step.command.partition(' -')[0]} --help"):
            step = step._replace(command=f"{step.command} {_STATIC_STUBS}=false")

        def device(signatures: list[str]) -> str:
            return self._in_place_of(step, halves.device(signatures), "kernels", "kernels.o")

        def missing_kernels(compiled: str) -> list[str]:
            symbols = self._run(f"nm --undefined-only --demangle --just-symbols {compiled}").splitlines()
            return [each for each in symbols if halves.names & set(re.findall(r"(\w+)(?:[<(]|$)", each))]

        with ThreadPoolExecutor(1) as thread:
            # Only the host half shows which instances of a template are launched.
            early = None if halves.has_templates else thread.submit(device, [])
            self._with_precompiled(list(_host_flags(shlex.split(step.command))), halves.host, "host.o")
            log = early.result() if early else device(missing_kernels("host.o"))
        self._run(f"ld -r --allow-multiple-definition host.o kernels.o -o {step.output}")
        if missing := missing_kernels(step.output):
            raise CannotSplit(f"{missing[0]} is in neither half")
        return log

    def _with_precompiled(self, words: list[str], text: str, output: str) -> str:
        """`words` are g++'s, of which those that name the source and the outputs are left out."""
        flags = shlex.join(words)
        flags = re.sub(r"-MMD|(?<!\S)-(?:MF|c|o) (?:'[^']*'|\S+)", "", flags)
        header = self._precompiled(_BINDINGS if _USES_PYBIND.search(text) else _TENSORS, shlex.split(flags))
        text, source = _WHOLE_API.sub("", text), f"{Path(output).stem}_light.cpp"
        (self._folder / source).write_text(text, errors="surrogateescape")
        opening = shlex.join([self._cxx, "-include", str(header)])
        return self._shared(f"{opening} {flags} -c {source} -o {output}", text, output)

    def _precompiled(self, text: str, flags: list[str]) -> Path:
        """A file's own macros and folders are left out, so that files share it. g++ notices if they matter."""
        own = re.compile(r"-[IWwl]|-[DU](?!TORCH_API_INCLUDE|_GLIBCXX|PYBIND11)")
        shared = [re.sub("^-O3$", "-O2", each) for each in flags if not own.match(each)]
        key = digest_of(repr([text, shared, version("torch"), self._run(f"{self._cxx} --version")]).encode())[:24]
        header = self._folder.parent / f"headers-{key}" / "torch.h"
        header.parent.mkdir(exist_ok=True)
        with FileLock(header.with_name("building")):
            if not (compiled := header.with_name("torch.h.gch")).exists():
                header.write_text(text)
                partial = header.with_name("partial")
                self._run(shlex.join([self._cxx, *shared, "-x", "c++-header", str(header), "-o", str(partial)]))
                note_growth(partial.replace(compiled).stat().st_size)
            compiled.touch()
        return header

    def _in_place_of(self, step: _Step, text: str, stem: str, output: str) -> str:
        """Runs the step's command on another source."""
        (self._folder / f"{stem}.cu").write_text(text, errors="surrogateescape")
        command = re.sub(r"(?<= -c )(?:'[^']*'|\S+) -o \S+", f"{stem}.cu -o {output}", step.command)
        return self._shared(command, text, output)

    def _shared(self, command: str, text: str, output: str) -> str:
        """Compiles a text once for all the builds that have it."""
        parts = [(self._folder / "setting").read_text(), command.replace(str(self._folder), ""), text]
        key = digest_of("\0".join(parts).encode(errors="surrogateescape"))[:24]
        shared, failure_note = self._folder.parent / f"{key}.o", self._failures and self._failures / key
        log = shared.with_suffix(".log")
        with FileLock(shared.with_suffix(".lock")):
            if failure_note and failure_note.exists():
                raise TrialFailure(Status.COMPILE_ERROR, failure_note.read_text())
            if not (_has_checksum(shared) and log.exists()):
                try:
                    log.write_text(self._run(command))
                except TrialFailure as failure:
                    if failure_note:
                        failure_note.write_text(failure.message)
                    raise
                _write_checksum((self._folder / output).replace(shared))
            shared.touch()
        shutil.copyfile(shared, self._folder / output)
        return log.read_text()

    def _run(self, command: str) -> str:
        """The command goes through a shell, as ninja would run it."""
        done = subprocess.run(
            command,
            shell=True,
            cwd=self._folder,
            env={**os.environ, "PATH": path_with_ninja()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            lines = done.stdout.replace(f"{self._folder}/", "").splitlines()
            if done.returncode in (-9, 128 + 9):
                lines = ["the compiler was killed by SIGKILL"]
            first = next((index for index, line in enumerate(lines) if "error" in line), 0)
            message = "\n".join(lines[first : first + _MESSAGE_LINES])
            raise TrialFailure(Status.COMPILE_ERROR, message or f"the compiler ended with {done.returncode}")
        return done.stdout


def _host_flags(nvcc: list[str]) -> Iterator[str]:
    """What nvcc would pass on to the host's compiler."""
    words = iter(nvcc)
    for word in words:
        if passed := re.fullmatch(r"(?:-Xcompiler|--compiler-options)(?:=(.*))?", word):
            yield from (passed[1] or next(words)).replace(",", " ").split()
        elif word.startswith(("-X", "--ptxas-options", "--linker-options")) and "=" not in word:
            next(words)
        elif word == "-isystem":
            yield from (word, next(words))
        elif word in ("-D", "-U", "-I"):
            yield word + next(words)
        elif re.match(r"-[DUIO]|--?std=", word):
            yield word.replace("--std", "-std")


def _write_checksum(product: Path) -> None:
    write_atomically(product.with_suffix(".built"), digest_of(product.read_bytes()).encode())


def _has_checksum(product: Path) -> bool:
    """A damaged file is built again, and does not fail the config."""
    checksum = product.with_suffix(".built")
    return product.exists() and checksum.exists() and checksum.read_bytes() == digest_of(product.read_bytes()).encode()
