"""Whether what a kernel of the target's own stores reaches the result, in whatever language that kernel is written.

No launch need be seen for that. Memory that changes between two of torch's ops was written by something else. Those
values are then scrambled wherever torch reads them, and the result either follows or does not.
"""

import weakref
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from verify.checks.trial.run import KernelRaised, Run
from verify.checks.trial.trial import Trial
from verify.modes.device import current_mode
from verify.modes.memory.allocations import UNWRITTEN
from verify.modes.memory.placement import NAN_POISON
from verify.modes.observation import own_languages
from verify.torch_private import Op, WatchingMode, is_torch_own, name_of, tree_leaves, tree_map, written_by

_NOISE = 1e-3  # of the largest element: what atomics may move a result by from call to call


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _checksum(tensor: torch.Tensor) -> int:
    memory = _bytes(tensor)
    whole = len(memory) // 8 * 8
    return int(memory[:whole].view(torch.int64).sum() + memory[whole:].sum())


def _scrambled(tensor: torch.Tensor) -> torch.Tensor:
    """Integers may be indices, so they only change places."""
    if not tensor.is_floating_point():
        return tensor.roll(1)
    wide = tensor.float().nan_to_num(0, 0, 0)
    waves = torch.arange(tensor.numel(), device=tensor.device).remainder(1009).sin().view(tensor.shape)
    return (wide + waves * (wide.abs().mean() + 1)).to(tensor.dtype)


def _on_the_device(tree: Any) -> Iterator[torch.Tensor]:
    for leaf in tree_leaves(tree):
        is_plain = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_meta
        if is_plain and leaf.numel() and (leaf.get_device() >= 0) == (current_mode() == "gpu"):
            yield leaf


class _Stores(WatchingMode):
    def __init__(self, constants: set[int] | None) -> None:
        """`constants` are the checksums of what a call on other values met from outside. None: this is that call."""
        super().__init__()
        self.constants, self.met = constants, set[int]()
        self._left_by_torch: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def remember(self, tree: Any) -> None:
        for tensor in _on_the_device(tree):
            self._left_by_torch[tensor.untyped_storage()] = _checksum(tensor)

    def is_foreign(self, tensor: torch.Tensor) -> bool:
        now = _checksum(tensor)
        if (known := self._left_by_torch.get(tensor.untyped_storage())) is not None:
            return now != known
        self.met.add(now)  # a module's own tensor, or one that compiled code has allocated
        return self.constants is not None and now not in self.constants

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_torch_own(op):
            return self.look_inside(op, args, kwargs)
        is_capturing = current_mode() == "gpu" and torch.cuda.is_current_stream_capturing()
        if op.is_view or torch.Tag.inplace_view in op.tags or is_capturing:
            return op(*args, **kwargs)
        written = written_by(op, args, kwargs)
        foreign = {id(tensor) for tensor in _on_the_device((args, kwargs)) if self.is_foreign(tensor)}
        if self.constants is not None and foreign:
            for tensor in written:
                if id(tensor) in foreign:
                    tensor.copy_(_scrambled(tensor))
            read = foreign - set(map(id, written))
            args, kwargs = tree_map(lambda x: _scrambled(x) if id(x) in read else x, (args, kwargs))
        result = op(*args, **kwargs)
        if name_of(op) in UNWRITTEN:  # or it might hold the right result already, from the call before
            for tensor in _on_the_device(result):
                _bytes(tensor).fill_(NAN_POISON)
        self.remember((result, written))
        return result


def _followed(trial: Trial, values: dict[str, Any], stores: _Stores) -> tuple[Run, bool]:
    """The run, and whether something else than torch has written one of its results."""
    run = trial.prepare(values=values, watched=False, instead=stores, sanitize=False)
    stores.remember(run.args)
    run.forward()
    return run, any([stores.is_foreign(tensor) for tensor in _on_the_device(list(run.live.values()))])  # noqa: C419


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    if not first.is_floating_point():
        return not torch.equal(first, second)
    first, second = (tensor.float().nan_to_num(0, 0, 0) for tensor in (first, second))
    return bool(first.numel() and (first - second).abs_().max() > _NOISE * first.abs().max())


def own_stores_reach_the_result(trial: Trial) -> bool:
    """For a trial whose first run was right."""
    first = trial.first
    if current_mode() == "cpu" and not first.observation.launches:
        return False
    if any(first.allocations.is_blank(result) for result in first.live.values()):
        return True
    replay = torch.cuda.CUDAGraph.replay
    with mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as replays:
        _followed(trial, trial.other_values, before := _Stores(None))
        try:
            run, is_direct = _followed(trial, trial.values, _Stores(before.met))
        except KernelRaised:  # the scrambled values were read, and did harm
            return True
    if replays.called and not own_languages:
        return False  # a graph of torch's own ops
    return is_direct or any(_differ(result, run.outputs[output]) for output, result in first.outputs.items())
