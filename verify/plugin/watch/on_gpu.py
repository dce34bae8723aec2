"""A test on a GPU: its tensors end at guard pages, and `empty` gives poison."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch

from verify.checks.launch import driver_failure
from verify.model.failure import Failure, Held
from verify.model.symptoms import Symptom
from verify.modes.active import synchronize
from verify.modes.memory.allocations import UNWRITTEN
from verify.modes.memory.placement import Placed, Placement, moved
from verify.plugin.watch.base import Watch, poison
from verify.plugin.watch.known import has_memory
from verify.torch_private import Op, name_of, takes_device, written_by

_MOST_GUARDED, _MOST_BYTES = 2048, 64 << 20  # each takes 2 MB at least, and a call of the driver
_MOST_KEPT = 32  # for a look at their margins when the test ends


def is_device_lost() -> bool:
    """After an illegal address every call fails, for as long as the process lives."""
    try:
        synchronize()
    except RuntimeError:
        return True
    return False


@dataclass
class OnGpu(Watch):
    _guarded: int = 0
    _kept: deque[Placed] = field(default_factory=lambda: deque(maxlen=_MOST_KEPT))

    def result_of(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(op)
        if name == "resize_":
            for tensor in written_by(op, args, kwargs):
                if not tensor.untyped_storage().resizable():  # guarded memory cannot grow
                    tensor.set_(tensor.clone())  # type: ignore[call-overload]
        made = op(*args, **kwargs)
        is_new = (takes_device(op) or name == "clone") and not op.is_view and not written_by(op, args, kwargs)
        if not (is_new and has_memory(made) and made.is_cuda and made.numel()):
            return made
        has_room = self._guarded < _MOST_GUARDED and made.untyped_storage().nbytes() <= _MOST_BYTES
        if has_room and not torch.cuda.is_current_stream_capturing():
            self._guarded += 1
            self._kept.append(moved(made, Placement(), is_blank=name in UNWRITTEN))
        elif name in UNWRITTEN:
            poison(made)
        return made

    def close(self) -> None:
        try:
            synchronize()
            for placed in self._kept:
                if side := placed.stray_write():
                    held = Held(shape=tuple(placed.tensor.shape))
                    self.failures.append(Failure(Symptom.STRAY_WRITE, tensor=held, got=side))
        except RuntimeError as error:
            self.failures += driver_failure(error, backward=False).failures
        self._kept.clear()
