"""`triton.autotune`. Triton's own tuner keeps its keys, pruning and hooks; only the choice of config is steered."""

import math
import weakref
from collections.abc import Callable
from typing import Any

from triton.testing import do_bench

from verify.modes import clock, observation
from verify.modes.observation import KernelFault
from verify.modes.triton import adapter, record
from verify.modes.turns import alone

# Choices that were not timed are kept apart from the tuner's own, which a real launch may use later.
_choices: weakref.WeakKeyDictionary[Any, dict[Any, Any]] = weakref.WeakKeyDictionary()
Timer = Callable[..., Any]


def _skipped(fault: KernelFault) -> bool:
    return isinstance(fault.__cause__, adapter.SKIPPED_BY_TUNER)


def _one_config(tuner: Any, first: int, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run one config as if tuning had chosen it: the first from `first` on that tuning would not have skipped."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = list(tuner.prune_configs(kwargs))
    for attempt in range(len(configs)):
        try:
            with adapter.patched([(tuner, "configs", [configs[(first + attempt) % len(configs)]])]):
                return adapter.tune_and_launch(tuner, *args, **kwargs)
        except KernelFault as fault:
            if not _skipped(fault) or attempt == len(configs) - 1:
                raise
    return adapter.tune_and_launch(tuner, *args, **kwargs)


def _counting_timer() -> Timer:
    """Makes two trials, which show all that repetition can, and calls the first the fastest.

    The other configs are checked one by one, through `Conditions.config`.
    """
    runs = 0

    def timer(kernel_call: Callable[[], None], quantiles: Any) -> list[float]:
        nonlocal runs
        if runs < 2:
            kernel_call()
        runs += 1
        return [float(runs)] * 3

    return timer


def _alone_and_briefly(kernel_call: Callable[[], None], quantiles: Any) -> Any:
    """Triton's own tuner would keep the card for ten times as long."""
    kernel_call()
    with alone():
        return do_bench(kernel_call, warmup=2, rep=10, quantiles=quantiles)


def _trials(timer: Timer) -> Timer:
    def trials(kernel_call: Callable[[], None], quantiles: Any) -> Any:
        # The clock restarts rather than stops: tuning may take long, but a config that hangs is still a hang.
        def alive() -> None:
            kernel_call()
            clock.advancing()

        with record.tuned(0):
            try:
                return timer(alive, quantiles=quantiles)
            except KernelFault as fault:
                if not _skipped(fault):
                    raise
                return [math.inf] * 3

    return trials


def tune(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any], emulated: bool) -> Any:
    watcher = observation.current()
    with record.tuned(len(tuner.configs)):
        if watcher and watcher.conditions.config is not None and len(tuner.configs) > 1:
            return _one_config(tuner, watcher.conditions.config, args, kwargs)
        # A check times nothing on a GPU either: each new shape would compile every config, and luck would pick one.
        untimed = emulated or (watcher is not None and not watcher.conditions.tunes)
        choices = _choices.setdefault(tuner, {}) if untimed else tuner.cache
        timer = _trials(_counting_timer() if untimed else _alone_and_briefly if watcher else tuner.do_bench)
        # A choice read from disk would hide what the first call does.
        changes = {"cache": choices, "do_bench": timer, "cache_results": False}
        with adapter.patched([(vars(tuner), name, value) for name, value in changes.items()]):
            return adapter.tune_and_launch(tuner, *args, **kwargs)
