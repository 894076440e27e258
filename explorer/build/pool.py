"""Compiles on every core, in processes, because NVRTC's threads mostly wait for one another."""

import os
import re
import tempfile
import threading
from collections import OrderedDict
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from explorer.backends.cuda.binary import Binary, Toolchain
from explorer.backends.cuda.unit import Unit
from explorer.build.cache import build_and_keep, cache_key, cached
from explorer.build.cache_limit import limit_bytes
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
    def __init__(self, toolchain: Toolchain) -> None:
        limit_bytes()  # a mistake in it is refused now, and not in a compile process
        self.size = compiler_count()
        self._server = fork_server(__name__, type(toolchain).__module__, **_KEEP_FREED_MEMORY)
        self._toolchain = toolchain
        self.identity = toolchain.identity()
        self._threads = ThreadPoolExecutor(self.size, thread_name_prefix="compile")
        self._local = threading.local()
        self._children: set[Child] = set()
        self._closed = False
        # A compile process that is killed cannot clear up after itself.
        self._scratch = tempfile.TemporaryDirectory(prefix="explorer-", ignore_cleanup_errors=True)
        self._recent: OrderedDict[str, Future[Binary]] = OrderedDict()

    def submit(self, unit: Unit) -> Future[Binary]:
        """Configs that differ only at launch time share one compile. The future raises TrialFailure."""
        key = cache_key(self.identity, unit)
        if key not in self._recent:
            self._recent[key] = self._threads.submit(lambda: cached(key) or self._build(unit, key))
            if len(self._recent) > _KEPT_IN_MEMORY:
                self._recent.popitem(last=False)
        return self._recent[key]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in list(self._children):
            child.kill()
        self._scratch.cleanup()

    def _build(self, unit: Unit, key: str, may_retry: bool = True) -> Binary:
        try:
            return self._child().call("build", unit, key)
        except (ChildDied, ChildTimedOut) as death:
            self._children.discard(vars(self._local).pop("child"))
            if isinstance(death, ChildTimedOut):
                raise TrialFailure(Status.COMPILE_ERROR, f"the compiler took over {COMPILE_SECONDS} s") from None
            if may_retry:
                return self._build(unit, key, may_retry=False)
            if "SIGKILL" in str(death):  # from outside, as when memory runs out: no fault of this config
                raise ExplorerError(f"a compile process {death}, twice in a row") from None
            raise TrialFailure(Status.COMPILE_ERROR, f"the compiler {death}") from None

    def _child(self) -> Child:
        if not hasattr(self._local, "child") and not self._closed:
            self._local.child = self._server.spawn()
            self._children.add(self._local.child)
            self._local.child.create(f"{__name__}:Compiler", self._toolchain, self._scratch.name)
        if self._closed:
            if hasattr(self._local, "child"):
                self._local.child.kill()
            raise CancelledError
        return self._local.child


class Compiler:
    """Lives in a compile process."""

    def __init__(self, toolchain: Toolchain, scratch: str) -> None:
        self.toolchain = toolchain
        tempfile.tempdir = scratch
        os.nice(5)  # the process that feeds the GPU comes first

    def build(self, unit: Unit, key: str) -> Binary:
        with deadline(COMPILE_SECONDS):
            return build_and_keep(self.toolchain, unit, key)
