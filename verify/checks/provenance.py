"""Whether what a kernel of the target's own stores reaches the result, in whatever language that kernel is written.

No launch need be seen for that. Memory that changes between two of torch's ops was written by something else. Those
values are then scrambled wherever torch reads them, and the result either follows or does not. A tensor that only
reproduces one of torch's, element for element, is no work of its own.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from verify.checks.needs import needs, right_results, some_results
from verify.checks.run import KernelRaised, Run
from verify.checks.trial import Trial
from verify.model.outcome import Seen
from verify.model.plan import Extra
from verify.modes.device import current_device
from verify.modes.memory.allocations import UNWRITTEN
from verify.modes.memory.placement import NAN_POISON
from verify.modes.observation import own_languages
from verify.oracle.formats import differ, same_bits
from verify.torch_private import Op, WatchingMode, is_torch_own, name_of, tree_leaves, tree_map, written_by

_SAMPLED = 4096  # elements

Change = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # given the values, and noise of their size
# An activation may be saturated by the true values and by noisy ones alike. One of the signs brings it out of that.
_CHANGES: tuple[Change, ...] = (
    lambda values, noise: values + noise,
    lambda values, noise: values.abs() + noise.abs(),
    lambda values, noise: -values.abs() - noise.abs(),
)


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


def _sum_of(memory: torch.Tensor) -> int:
    memory = memory.clone() if memory.storage_offset() % 8 else memory
    whole = len(memory) // 8 * 8
    return int(memory[:whole].view(torch.int64).sum() + memory[whole:].sum())


def _checksum(tensor: torch.Tensor) -> int:
    return _sum_of(_bytes(tensor))


def _fingerprint(tensor: torch.Tensor) -> tuple[int, int, bytes]:
    """Equal for a tensor and its copy. A sum alone would not tell it from a permutation."""
    flat = tensor.detach().resolve_conj().contiguous().as_strided([tensor.numel()], [1])
    some = flat[:: len(flat) // _SAMPLED | 1].clone(memory_format=torch.contiguous_format)
    return len(flat), _sum_of(flat.view(torch.uint8)), some.view(torch.uint8).cpu().numpy().tobytes()


def _scrambled(tensor: torch.Tensor, change: Change) -> torch.Tensor:
    """Integers may be indices, so they only change places."""
    if not tensor.is_floating_point():
        return tensor.roll(1)
    wide = tensor.float().nan_to_num(0, 0, 0)
    waves = torch.arange(tensor.numel(), device=tensor.device).remainder(1009).sin().view(tensor.shape)
    return change(wide, waves * (wide.abs().mean() + 1)).to(tensor.dtype)


def _on_the_device(tree: Any) -> Iterator[torch.Tensor]:
    for leaf in tree_leaves(tree):
        is_plain = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_meta
        if is_plain and leaf.numel() and current_device().holds(leaf):
            yield leaf


class _Stores(WatchingMode):
    def __init__(self, constants: Mapping[Any, int] | None, change: Change = _CHANGES[0]) -> None:
        """`constants` is the memory that a call on other values met from outside. None: this is that call."""
        super().__init__()
        self.constants, self.change = constants, change
        self.met: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # each storage, with its checksum
        self.has_scrambled = False
        self._left_by_torch: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._from_torch: set[object] = set()  # the fingerprint of each tensor that torch has computed

    def remember(self, tree: Any) -> None:
        for tensor in _on_the_device(tree):
            self._left_by_torch[tensor.untyped_storage()] = _checksum(tensor)
            self._from_torch.add(_fingerprint(tensor))

    def is_own_work(self, tensor: torch.Tensor) -> bool:
        """Whether something else than torch has written it, and has done more than to copy."""
        now = _checksum(tensor)
        if (known := self._left_by_torch.get(storage := tensor.untyped_storage())) is None:
            # A module's own tensor outlasts the call. One that compiled code has allocated is new, whatever it holds.
            self.met[storage] = now
            is_foreign = self.constants is not None and self.constants.get(storage) != now
        else:
            is_foreign = now != known
        return is_foreign and _fingerprint(tensor) not in self._from_torch

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_torch_own(op):
            return self.look_inside(op, args, kwargs)
        is_capturing = not current_device().is_emulated and torch.cuda.is_current_stream_capturing()
        if name_of(op) == "lift_fresh" and not is_capturing:  # torch.tensor and from_numpy show in no other op
            self.remember(args)
        if op.is_view or torch.Tag.inplace_view in op.tags or is_capturing:
            return op(*args, **kwargs)
        written = written_by(op, args, kwargs)
        foreign = {id(tensor) for tensor in _on_the_device((args, kwargs)) if self.is_own_work(tensor)}
        if self.constants is not None and foreign:
            self.has_scrambled = True
            for tensor in written:
                if id(tensor) in foreign:
                    tensor.copy_(_scrambled(tensor, self.change))
            read = foreign - set(map(id, written))
            args, kwargs = tree_map(lambda x: _scrambled(x, self.change) if id(x) in read else x, (args, kwargs))
        result = op(*args, **kwargs)
        if name_of(op) in UNWRITTEN:  # or it might hold the right result already, from the call before
            for tensor in _on_the_device(result):
                _bytes(tensor).fill_(NAN_POISON)
        self.remember((result, written))
        return result


def _followed(trial: Trial, values: Mapping[str, Any], stores: _Stores) -> tuple[Run, bool]:
    """The run, and whether one of its results is the kernel's own work."""
    run = trial.prepare(values=values, watcher=stores, sanitize=False)
    stores.remember(run.args)
    run.forward()
    verdicts = [stores.is_own_work(tensor) for tensor in _on_the_device(list(run.live.values()))]
    return run, any(verdicts)


def _is_plainly_its_own(run: Run, result: torch.Tensor) -> bool:
    """Torch has put nothing into it, and has made no tensor that it could be a copy of."""
    allocations = run.allocations
    computed = (tensor for tensor in allocations.made if not allocations.is_blank(tensor))
    may_be_a_copy = any(x.numel() == result.numel() and same_bits(x.flatten(), result.flatten()) for x in computed)
    return allocations.is_blank(result) and allocations.has_room() and not may_be_a_copy


def _result_follows(trial: Trial) -> bool:
    _followed(trial, trial.other_values, before := _Stores(None))
    for change in _CHANGES:
        try:
            run, is_direct = _followed(trial, trial.values, stores := _Stores(before.met, change))
        except KernelRaised:  # the scrambled values were read, and did harm
            return True
        if is_direct or any(differ(result, run.outputs[output]) for output, result in trial.first.outputs.items()):
            return True
        if not stores.has_scrambled:
            break
    return False


def reaches_the_result(trial: Trial) -> bool:
    first = trial.first
    if current_device().is_emulated and not first.observation.launches:
        return False
    if any(_is_plainly_its_own(first, result) for result in first.live.values()):
        return True
    replay = torch.cuda.CUDAGraph.replay
    with mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as replays:
        follows = _result_follows(trial)
    is_a_graph_of_torch_ops = replays.called and not own_languages
    return follows and not is_a_graph_of_torch_ops


@needs(Extra.PROVENANCE, some_results)
def own_stores_reach_the_result(trial: Trial) -> Iterable[Seen]:
    """It adds a reading, and no failure. A wrong result cannot be followed, so there a launch will do."""
    trial.readings.own_stores = reaches_the_result(trial) if right_results(trial) else trial.first.launched_its_own
    return ()
