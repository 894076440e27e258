"""A device whose configs are versions of a user's file. The worker checks and times each as it does a rival."""

import hashlib
import re
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from explorer.backends.pyfile.builds import Builder
from explorer.backends.pyfile.marks import MarkedFile
from explorer.backends.pyfile.submission import Submission
from explorer.errors import ExplorerError, Unavailable
from explorer.measure.backends import Backend
from explorer.measure.device import Stage
from explorer.measure.live import LiveDevice
from explorer.measure.outside import Deferred
from explorer.model.case import Case
from explorer.model.config import Config
from explorer.model.problem import Problem
from explorer.model.space import Space
from explorer.model.trial import Outcome, Status, TrialFailure

VARIANT = "file"
_TRIAL_RACE = (0.05, 5, 25)  # seconds, and the fewest and most samples
_MOST_EXTENSIONS = 32
# Names that a process can register only once.
_REGISTERS_NAMES = re.compile(rb"TORCH_LIBRARY|\b(class|enum)_\s*<|custom_op|triton_op|torch\.library")


class FileDevice(LiveDevice):
    def __init__(
        self, backend: Backend, timeout_s: float, file: Submission, marked: MarkedFile, judge: Problem, command: str
    ) -> None:
        """`judge` gives the inputs and the reference."""
        super().__init__(backend, "cold", timeout_s)
        self._file = replace(file, setup_seconds=timeout_s, defers_builds=True)
        self._marked, self._judge, self._command = marked, judge, command
        self._builder = Builder()
        self.depth = self.greatest_depth = self._builder.size
        self._trials = ThreadPoolExecutor(self.depth, thread_name_prefix="version")
        self._is_exclusive = bool(_REGISTERS_NAMES.search(file.content))
        self._loaded: object = None
        self.default = Config(VARIANT, {name: values[0] for name, values in marked.params.items()})
        self.space = Space({VARIANT: marked.params}, lambda _: None, [self.default])

    def stage(self, problem: Problem, case: Case) -> Stage:
        judged = super().stage(self._judge, case)
        digest = hashlib.sha256(f"{self._marked.skeleton()}{judged.digests}".encode()).hexdigest()[:16]
        setting = replace(judged.setting, compiler=f"load_inline of torch {judged.setting.torch_version}")
        return replace(judged, setting=setting, space=self.space, digests={VARIANT: digest}, command=self._command)

    def open(self, problem: Problem, case: Case, seed: int) -> None:
        super().open(self._judge, replace(case, problem=self._judge.name), seed)

    def submit(self, config: Config) -> Future[Outcome]:
        return self._trials.submit(self._trial, config)

    def verify(self, configs: Sequence[Config]) -> dict[Config, Outcome]:
        """On the ordinary inputs again: a file never promised to take the awkward ones."""
        return dict(zip(configs, self._trials.map(self._check, configs), strict=True))

    def read_us(self) -> float | None:
        return None

    def rivals(self) -> dict[str, Outcome | str]:
        return {}

    def race(self, entrants: Sequence[Config | str], seconds: float, least: int, most: int) -> list[Outcome]:
        configs = [each for each in entrants if isinstance(each, Config)]
        outcomes = self.verify(configs)  # which builds those that an earlier run timed, if the cache has lost them
        right = [config for config in configs if outcomes[config].status.is_right]
        for heat in [[config] for config in right] if self._is_exclusive else [right]:
            outcomes |= zip(heat, super().race(heat, seconds, least, most), strict=True)
        return [outcomes[config] for config in configs]

    def close(self) -> None:
        self._trials.shutdown(wait=False, cancel_futures=True)
        self._builder.close()
        super().close()

    def _trial(self, config: Config) -> Outcome:
        checked = self._check(config)
        if not checked.status.is_right:
            return checked
        return replace(super().race([config], *_TRIAL_RACE)[0], compile_ms=checked.compile_ms)

    def _check(self, config: Config) -> Outcome:
        building_s = 0.0
        try:
            for _ in range(_MOST_EXTENSIONS):
                answer = self._call("check_rival", *self._for_worker([config]))
                if isinstance(answer, str):
                    raise Unavailable(f"{self._file.name}: {answer}")
                if not isinstance(answer, Deferred):
                    return replace(answer, compile_ms=building_s * 1e3 or None)
                began = time.perf_counter()
                self._builder.build(*answer.args)
                building_s += time.perf_counter() - began
        except TrialFailure as failure:
            return Outcome(failure.status, failure.message)
        return Outcome(Status.COMPILE_ERROR, "it asks for a different build each time, as a random name would")

    def _for_worker(self, entrants: Sequence[Config | str]) -> list[Any]:
        configs = [each for each in entrants if isinstance(each, Config)]
        return [replace(self._file, content=self._marked.with_values(config.params)) for config in configs]

    def _call(self, method: str, *args: Any) -> Any:
        self._opened.result()
        return self._lane.submit(self._call_in_lane, method, *args).result()

    def _call_in_lane(self, method: str, *args: Any) -> Any:
        version = args[0][0] if method == "race" else args[0]
        if self._is_exclusive and version != self._loaded:
            self._worker.replace()
            self._loaded = version
        try:
            return self._worker.call(method, *args)
        except (RuntimeError, ExplorerError) as error:
            if method != "race":
                raise
            self._worker.replace()  # it passed its check, and fails only now and then
            raise TrialFailure(Status.LAUNCH_ERROR, str(error).splitlines()[-1]) from None
