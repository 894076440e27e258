"""`explorer.accelerate`: the user's winners in place of torch's kernels, where they were measured faster."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, Self

import torch

from explorer.acceleration import aten
from explorer.acceleration.overrides import Arguments, Keywords, Override, overriding
from explorer.catalog import built_in
from explorer.errors import ExplorerError, InputError
from explorer.model.case import Case
from explorer.model.fingerprint import variant_digests
from explorer.model.problem import Problem
from explorer.results.gains import LEAST_GAIN, LEAST_GAIN_NEARBY, gain_over_torch, is_near
from explorer.results.index import Best, was_wrong
from explorer.results.nearness import shape_distance
from explorer.runtime.choice import known_failures, own_configs
from explorer.runtime.kernel import hardware_of, kernel
from explorer.runtime.memory import allocator

_active: list["Acceleration"] = []  # This keeps alive one that the caller does not.


def accelerate() -> "Acceleration":
    """It takes effect at once, in every thread, and lasts until its `with` block or the process ends."""
    return Acceleration()


class Acceleration:
    def __init__(self) -> None:
        self.replaced: Counter[str] = Counter()  # Each winner that was used has its number of calls.
        self.failures: dict[str, None] = {}
        self._winners = list(_winners())
        # Only these ops pass through Python, so a program with nothing to gain pays nothing.
        gaining = [(problem, case) for problem, case, best in self._winners if gain_over_torch(best) >= LEAST_GAIN]
        self.ops = [op for op in aten.OPS if any(aten.may_serve(op, *each) for each in gaining)]
        self._undo = ExitStack()
        self._undo.enter_context(overriding(self.ops, self._choose))
        _active.append(self)
        self._undo.callback(_active.remove, self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def __str__(self) -> str:
        lines = [f"  {count:,} x {what}" for what, count in self.replaced.most_common()]
        lines += [f"  left to torch: {failure}" for failure in self.failures]
        if self.replaced:
            return "\n".join([f"explorer replaced {self.replaced.total():,} of torch's calls:", *lines])
        cause = "no call was a case that gains" if self.ops else "no sweep of yours has a winner that beats torch"
        return "\n".join([f"explorer replaced nothing: {cause}", *lines])

    def _choose(self, op: str, arguments: Arguments, keywords: Keywords) -> Override | None:
        if not (found := aten.read(op, arguments, keywords)):
            return None
        (served, case), device = found, arguments[0].device
        if not (winner := self._winner(case, device)):
            return None
        best, label = winner
        try:
            launcher = kernel(served.problem).using(best.config).specialise(*served.operands, **served.keywords)
        except InputError:  # The config is not legal at this shape.
            return None
        except ExplorerError as error:
            self.failures[str(error)] = None
            return None
        problem, launch, pick, counts = kernel(served.problem).problem, launcher.run, served.pick, self.replaced
        dtypes = [getattr(torch, problem.tensors[name].dtype(case)) for name in problem.results]
        allocators = [allocator(served.result_shape, dtype, device) for dtype in dtypes]
        is_product = served.problem == "matmul"

        def replace(by_torch: Callable[[], Any], arguments: Arguments, keywords: Keywords) -> Any:
            if is_product and not aten.may_split_k(arguments[0]):
                return by_torch()
            results = [keywords["out"]] if "out" in keywords else [allocate() for allocate in allocators]
            launch(*pick(arguments), *results)
            counts[label] += 1
            return tuple(results) if results[1:] else results[0]

        return replace

    def _winner(self, case: Case, device: torch.device) -> tuple[Best, str] | None:
        """The nearest measurement decides, also where it says that torch is faster."""
        problem, name = kernel(case.problem).problem, getattr(hardware_of(device), "name", None)
        near = [
            (shape_distance(case, tuple(swept.axes.values())), swept, best)
            for own, swept, best in self._winners
            if own is problem and best.device == name and is_near(problem, case, swept)
        ]
        if not near:
            return None
        distance, swept, best = min(near, key=lambda each: each[0])
        gain = gain_over_torch(best, math.prod(case.axes.values()) / math.prod(swept.axes.values()))
        if gain < (LEAST_GAIN_NEARBY if distance else LEAST_GAIN):
            return None
        return best, f"{'near ' * bool(distance)}{swept}, measured at {gain_over_torch(best):.2f}x torch"


def _winners() -> Iterator[tuple[Problem, Case, Best]]:
    """The user's winners of today's built-in kernels, the preferred first, each as a case that `aten.read` gives."""
    digests, failures = cache(variant_digests), known_failures()
    problems = {problem.family: problem for name, _ in aten.OPS.values() if (problem := built_in(name))}
    for best in sorted(own_configs(), key=lambda best: (best.goal.preference, -best.timestamp)):
        if best.definition or best.family not in problems or not (swept := built_in(best.problem)):
            continue
        if digests(swept).get(best.variant) == best.source_digest and not was_wrong(best, best.config, failures):
            problem = problems[best.family]
            with suppress(InputError):
                axes = swept.case(best.shape, best.dtype, best.options).axes
                yield problem, problem.case(tuple(axes.values()), best.dtype, best.options), best
