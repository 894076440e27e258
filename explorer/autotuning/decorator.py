"""The decorator itself. It imports Triton only when it is applied."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any


def autotune(
    configs: Iterable[Any] | Mapping[str, Any],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: object = None,
    rep: object = None,
    use_cuda_graph: object = False,
    do_bench: object = None,
    cache_results: object = True,
    *,
    reference: Callable[..., Any] | None = None,
    tolerance: Any = None,
    unchecked: Sequence[str] | str = (),
    trials: int | None = None,
    time: str | float | None = None,
    exhaustive: bool = False,
    timeout: str | float = "10s",
) -> Callable[[Any], Any]:
    """Takes the place of `triton.autotune`, as docs/triton.md describes. `configs` may also be a dict of lists.
    Triton's five keywords from `warmup` on have no effect, since explorer has its own timer and store."""

    def decorate(kernel: Any) -> Any:
        from explorer.autotuning.autotuner import Autotuner
        from explorer.autotuning.settings import Settings

        settings = Settings.of(reference, tolerance, unchecked, trials, time, exhaustive, timeout)
        hooks = reset_to_zero, restore_value, pre_hook, post_hook
        return Autotuner(kernel, configs, key, hooks, prune_configs_by, settings)

    return decorate
