"""Compiles on every core, in processes, because NVRTC's threads mostly wait for one another."""

import os
import re
import tempfile
import threading
import time
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial

from explorer.build.cache import cached, compiled, kept
from explorer.build.cache_limit import limit_bytes
from explorer.build.interface import Artifact, Build
from explorer.errors import ExplorerError, InputError
from explorer.model.trial import Status, TrialFailure
from explorer.processes import Child, ChildDied, ChildTimedOut, deadline, fork_server

COMPILE_SECONDS = 300
_KEPT_IN_MEMORY = 1024
# One CUTLASS kernel takes nvcc 3 GB, so a share is a pair until its group has proved to be quick.
_PAIR, _MOST_TOGETHER, _QUICK_S = 2, 8, 15
_GATHERING_S = 0.03  # A group's builds are shared out once none has come for this long.
# Otherwise glibc hands NVRTC's memory back after each compile, and the next one takes 2,000 page faults.
_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}


def compiler_count() -> int:
    given = os.environ.get("EXPLORER_COMPILERS", "").strip() or str(len(os.sched_getaffinity(0)))
    if not re.fullmatch(r"[1-9][0-9]{0,3}", given):
        raise InputError(f"EXPLORER_COMPILERS must be a number of processes, not {given!r}")
    return int(given)


Share = list[tuple[Build, Future[Artifact]]]


@dataclass
class _Group:
    waiting: Share = field(default_factory=list)
    most_together: int = _PAIR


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
        self._groups: dict[Hashable, _Group] = defaultdict(_Group)
        self._taken: set[Future[Artifact]] = set()  # These have left a group's queue, and are not done yet.
        self._sharing_out = threading.Lock()

    def submit(self, build: Build) -> Future[Artifact]:
        """Configs that differ only at launch time share one compile. The future raises TrialFailure."""
        if (key := build.key) is None:
            nothing: Future[Artifact] = Future()
            nothing.set_result(None)
            return nothing
        if key not in self._recent:
            if (group := build.group) is None:
                self._recent[key] = self._threads.submit(self._artifact, build)
            else:
                self._recent[key] = Future()
                self._groups[group].waiting.append((build, self._recent[key]))
                self._threads.submit(self._compile_share, self._groups[group])
            if len(self._recent) > _KEPT_IN_MEMORY:
                self._recent.popitem(last=False)
        return self._recent[key]

    def close(self) -> None:
        self._closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for _, future in [each for group in self._groups.values() for each in list(group.waiting)]:
            future.cancel()
        for end in (Child.begin_killing, Child.kill):
            for child in list(self._children):
                end(child)
        self._scratch.cleanup()

    def _artifact(self, build: Build) -> Artifact:
        return cached(build.key or "") or self._compile(build)

    def _compile_share(self, group: _Group) -> None:
        share = self._take_share(group)
        fresh = [build for build, _ in share if cached(build.key or "") is None]
        together = cache(lambda: self._compile_together(fresh, group) if len(fresh) > 1 else {})
        for build, future in share:
            try:
                future.set_result(together().get(build.key) or self._artifact(build))
            except Exception as error:
                future.set_exception(error)
            self._taken.discard(future)

    def _compile_together(self, builds: list[Build], group: _Group) -> dict[str | None, Artifact]:
        began = time.monotonic()
        try:
            made = self._call("compile_together", builds)
        except (ChildDied, ChildTimedOut):  # Each is now compiled alone, which shows whose fault that was.
            return {}
        if made and time.monotonic() - began < _QUICK_S:
            group.most_together = _MOST_TOGETHER
        return made

    def _take_share(self, group: _Group) -> Share:
        """A share is as large as it can be with no process left idle."""
        waiting, seen = group.waiting, 0
        while seen < len(waiting) < self.size * group.most_together:
            seen = len(waiting)
            time.sleep(_GATHERING_S)
        with self._sharing_out:
            even = round((len(waiting) + len(self._taken)) / self.size)
            count = min(max(even, 1), group.most_together, len(waiting))
            share = [each for each in waiting[:count] if each[1].set_running_or_notify_cancel()]
            del waiting[:count]
            self._taken.update(future for _, future in share)
        return share

    def _call(self, method: str, argument: object) -> Artifact:
        try:
            return self._child().call(method, argument)
        except (ChildDied, ChildTimedOut):
            self._children.discard(vars(self._local).pop("child"))
            raise

    def _compile(self, build: Build, may_retry: bool = True) -> Artifact:
        try:
            return self._call("compile", build)
        except (ChildDied, ChildTimedOut) as death:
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

    def compile_together(self, builds: list[Build]) -> dict[str, Artifact]:
        with deadline(COMPILE_SECONDS * len(builds)):
            made = builds[0].compile_together(builds)
        return {key: kept(key, partial(made.get, key)) for key in made}
