"""What `@explorer.autotune` makes of a kernel. It is Triton's own autotuner with another way to pick a config."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import triton

from explorer.autotuning.head_start import start_servers_if_needed
from explorer.autotuning.settings import Settings, triton_configs
from explorer.backends.triton import internals
from explorer.backends.triton.steps import LAUNCH_OPTIONS
from explorer.errors import InputError, match_name
from explorer.model.case import as_list


class _Pick(NamedTuple):
    config: Any
    keywords: dict[str, Any]
    constants: frozenset[str]  # The caller must not pass these, since its grid would go by its own values.
    launch: Callable[..., Any]


class Autotuner(internals.Autotuner):
    def __init__(
        self, kernel: Any, configs: Any, key: Sequence[str], hooks: Sequence[Any], pruning: Any, settings: Settings
    ) -> None:
        names = internals.unwrap(kernel)[0].arg_names
        if isinstance(kernel, internals.Autotuner):
            raise InputError("`explorer.autotune` takes the place of `triton.autotune`: remove that one")
        for name in settings.unchecked:
            if name not in names:
                raise InputError(f"`unchecked` names {name!r}; did you mean {match_name('argument', name, names)!r}?")
        super().__init__(kernel, names, triton_configs(configs), as_list(key), *hooks, prune_configs_by=pruning)
        self.settings = settings
        self._picks: dict[tuple[Any, ...], _Pick] = {}
        if len(self.configs) > 1:
            start_servers_if_needed(self.base_fn)

    def run(self, *args: Any, **keywords: Any) -> Any:
        named = dict(zip(self.arg_names, args))  # noqa: B905 (the keyword would cost a tenth of a microsecond)
        named.update(keywords)
        key = (*map(named.get, self.keys), *[getattr(each, "dtype", None) for each in named.values()])
        config, tuned, constants, launch = self._picks.get(key) or self._pick(key, args, keywords)
        if not constants.isdisjoint(named):
            raise self._conflict(constants, named)
        self.best_config = config
        if config.pre_hook:
            config.pre_hook(named | tuned)
        keywords.update(tuned)
        return launch(*args, **keywords)

    def warmup(self, *args: Any, **keywords: Any) -> Any:
        """Triton's compiles each config. A caller that passes its own launch options was written for a plain kernel."""
        if keywords.keys().isdisjoint(self.configs[0].all_kwargs()):
            return super().warmup(*args, **keywords)
        return _WarmedKernel(self, self.fn.warmup(*args, **keywords), keywords)

    def _pick(self, key: tuple[Any, ...], args: Sequence[Any], keywords: dict[str, Any]) -> _Pick:
        from explorer.autotuning.call import TritonCall

        named = dict(zip(self.arg_names, args, strict=False))
        given = named | {name: each for name, each in keywords.items() if name not in ("grid", "warmup")}
        constants = frozenset(name for each in self.configs for name in each.kwargs).difference(LAUNCH_OPTIONS)
        if not constants.isdisjoint(given):
            raise self._conflict(constants, given)
        config, is_final, launch = self.configs[0], True, self.fn.run
        if len(self.configs) > 1 or self.settings.reference:
            call = TritonCall(self, given, keywords["grid"], internals.pruned_configs(self, named, keywords))
            config, is_final = _choose(call)
            if all(each.is_cpu for each in call.tensors):
                launch = call.kernel.interpret
            if is_final:
                self.pre_hook(given | config.all_kwargs(), reset_only=True)  # Triton does this on a key's first call.
        pick = _Pick(config, config.all_kwargs(), constants, launch)
        if is_final and not any(isinstance(each, torch.Tensor) for each in key):  # A key would keep a tensor alive.
            self._picks[key], self.cache[_triton_key(self, given)] = pick, config
        return pick

    def _conflict(self, constants: frozenset[str], given: Mapping[str, Any]) -> InputError:
        names = ", ".join(sorted(constants & given.keys()))
        return InputError(f"{self.base_fn.__name__} is called with {names}, which its configs also set")


class _WarmedKernel:
    """A kernel that was compiled with the caller's options, which it may ask for its registers. Launches are tuned."""

    def __init__(self, tuner: Autotuner, compiled: Any, keywords: Mapping[str, Any]) -> None:
        self._tuner, self._compiled = tuner, compiled
        self._options = {name: each for name, each in keywords.items() if name not in (*tuner.arg_names, "grid")}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._compiled, name)

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        names = self._tuner.arg_names
        return lambda *args: self._tuner[grid](**dict(zip(names, args, strict=False)), **self._options)


def _choose(call: Any) -> tuple[triton.Config, bool]:
    """The config, and whether later calls should get it too."""
    if winner := call.stored_winner():
        return call.configs[winner], True
    if call.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
        config = call.untuned()
        message = f"{call.case} is not tuned under graph capture, and gets {config}: call it once before the capture"
        warnings.warn(message, stacklevel=5)
        return call.configs[config], False
    from explorer.autotuning.tuning import tune

    return call.configs[tune(call)], True


def _triton_key(tuner: Autotuner, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """Programs read Triton's `cache` by this key."""
    dtypes = (str(each.dtype) for name, each in given.items() if name in tuner.arg_names and hasattr(each, "dtype"))
    return (*(given[name] for name in tuner.keys if name in given), *dtypes)
