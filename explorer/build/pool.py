"""Compiles on every core, in processes, because NVRTC's threads mostly wait for one another."""

import os
import re
import tempfile
import threading
from collections import OrderedDict
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from explorer.build.cache import cached, compiled
from explorer.build.cache_limit import limit_bytes
from explorer.build.interface import Artifact, Build
from explorer.errors import ExplorerError, InputError
from explorer.model.trial import Status, TrialFailure
from explorer.processes import Child, ChildDied, ChildTimedOut, deadline, fork_server

COMPILE_SECONDS = 300
_KEPT_IN_MEMORY = 1024
# Otherwise glibc hands NVRTC's memory back after each compile, and the next one takes 2,000 page faults.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


def compiler_count() -> int:
    given = os.environ.get("EXPLORER_COMPILERS", "").strip() or str(len(os.sched_getaffinity(0)))
    if not re.fullmatch(r"[1-9][0-9]{0,3}", given):
        raise InputError(f"EXPLORER_COMPILERS must be a number of processes, not {given!r}")
    return int(given)


class CompilePool:
    def __init__(self, *preload: str, size: int | None = None) -> None:
        """`preload` names the modules that compiles are likely to need."""
        limit_bytes()  # A mistake in it is refused now, and not in a compile process.
        self.size = min(compiler_count(), size or compiler_count())
        self._server = fork_server(__name__, *preload, **_KEEP_FREED_MEMORY)
        self._threads = ThreadPoolExecutor(self.size, thread_name_prefix="compile")
        self._local = threading.local()
        self._children: set[Child] = set()
        self._closed = False
        # A compile process that is killed cannot clear up after itself.
        self._scratch = tempfile.TemporaryDirectory(prefix="explorer-", ignore_cleanup_errors=True)
        self._recent: OrderedDict[str, Future[Artifact]] = OrderedDict()

    def submit(self, build: Build) -> Future[Artifact]:
        """Configs that differ only at launch time share one compile. The future raises TrialFailure."""
        if (key := build.key) is None:
            nothing: Future[Artifact] = Future()
            nothing.set_result(None)
            return nothing
        if key not in self._recent:
            self._recent[key] = self._threads.submit(lambda: cached(key) or self._compile(build))
            if len(self._recent) > _KEPT_IN_MEMORY:
                self._recent.popitem(last=False)
        return self._recent[key]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in list(self._children):
            child.kill()
        self._scratch.cleanup()

    def _compile(self, build: Build, may_retry: bool = True) -> Artifact:
        try:
            return self._child().call("compile", build)
        except (ChildDied, ChildTimedOut) as death:
            self._children.discard(vars(self._local).pop("child"))
            if isinstance(death, ChildTimedOut):
                raise TrialFailure(Status.COMPILE_ERROR, f"the compiler took over {COMPILE_SECONDS} s") from None
            if may_retry:
                return self._compile(build, may_retry=False)
            if death.is_from_outside:
                raise ExplorerError(f"a compile process {death}, twice in a row") from None
            raise TrialFailure(Status.COMPILE_ERROR, f"the compiler {death}") from None

    def _child(self) -> Child:
        if not hasattr(self._local, "child") and not self._closed:
            self._local.child = self._server.spawn()
            self._children.add(self._local.child)
            self._local.child.create(f"{__name__}:Compiler", self._scratch.name)
        if self._closed:
            if hasattr(self._local, "child"):
                self._local.child.kill()
            raise CancelledError
        return self._local.child


class Compiler:
    """This is the object that a compile process holds."""

    def __init__(self, scratch: str) -> None:
        tempfile.tempdir = scratch
        os.nice(5)  # The process that feeds the GPU comes first.

    def compile(self, build: Build) -> Artifact:
        with deadline(COMPILE_SECONDS):
            return compiled(build, pooled=True)
