"""Watches what a kernel's wrapper allocates, and moves it into poisoned, guarded memory."""

from typing import Any

import torch

from verify.errors import is_out_of_memory
from verify.modes.memory import torch_work
from verify.modes.memory.dry import bytes_of, dry_result, shapes_from
from verify.modes.memory.placement import Placed, Placement, moved
from verify.modes.memory.torch_work import UNWRITTEN as UNWRITTEN
from verify.torch_private import Op, WatchingMode, is_torch_own, name_of, tree_leaves, written_by

_FILLED = frozenset({"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like"})
_COPIES = frozenset({"clone", "_to_copy"})
# Torch hands these to BLAS, whose own offsets are 32 bits wide. That would be no fault of the kernel's.
_BLAS = frozenset({"mm", "bmm", "mv", "dot", "vdot", "addmm", "addmv", "baddbmm", "addbmm"})
_CUDNN = frozenset({"convolution", "_convolution", "convolution_backward", "_cudnn_rnn"})
# Past these, allocations are left where torch put them: a wrapper that allocates in a loop must not run out.
_MOST_TENSORS = 256
_MOST_BYTES = 1 << 30


def _reaches_far(arg: Any) -> bool:
    if not isinstance(arg, torch.Tensor) or arg.layout != torch.strided or arg.numel() >= 2**30:
        return False
    return any(size * stride >= 2**30 for size, stride in zip(arg.shape, arg.stride(), strict=True))


def _holds_integers(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.dtype in (torch.int32, torch.int64)


def _differs(tensor: torch.Tensor, value: torch.Tensor) -> bool:
    return bool((tensor == tensor if value != value else tensor != value).any())


class Allocations(WatchingMode):
    def __init__(self, made: list[torch.Tensor], placement: Placement, on_gpu: bool) -> None:
        """Each tensor that a torch op allocates is added to `made`."""
        super().__init__()
        self.made, self.placement, self.on_gpu = made, placement, on_gpu
        self.placed: list[Placed] = []
        self.torch_error: BaseException | None = None  # the last exception out of one of torch's own ops
        self.largest_refused = 0  # bytes of the largest result for which there was no memory
        self.read_a_value = False  # into Python, which may have acted on it
        self._bytes = 0
        self._blank: set[int] = set()  # storages from `empty` that no torch op has written
        self._untouched_by_torch: set[int] = set()
        self._filled: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # by storage: a tensor, and its one value

    def has_foreign_writer(self, may_write_zeros: bool) -> bool:
        """Whether a buffer was made that no torch op went on to write: the mark of a kernel launch.

        One that still holds the value it was filled with is a constant, unless that is 0 and `may_write_zeros`.
        """
        if self._untouched_by_torch - self._filled.keys():
            return True
        try:
            filled = [self._filled[storage] for storage in self._untouched_by_torch]
            return any((may_write_zeros and not value) or _differs(tensor, value) for tensor, value in filled)
        except RuntimeError:  # a launch has left the device unusable
            return True

    def _note_filled(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage().data_ptr()
        own = next((each.tensor for each in self.placed if each.tensor.untyped_storage().data_ptr() == storage), None)
        if own is not None and own.numel() == tensor.numel():
            self._filled[storage] = own.detach(), own.detach()[(0,) * own.dim()].clone()

    def is_blank(self, tensor: torch.Tensor) -> bool:
        """Whether torch has put nothing into its memory."""
        return tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() in self._blank

    def shows_a_foreign_store(self) -> bool:
        blank = (each for each in self.placed if self.is_blank(each.tensor) and each.tensor.is_contiguous())
        return any(bool((each.tensor.view(-1).view(torch.uint8) != each.poison).any()) for each in blank)

    def _result(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(op)
        self.read_a_value |= torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
        if name in _BLAS and not self.placement.dry:
            args = tuple(arg.contiguous() if _reaches_far(arg) else arg for arg in args)
        if self.on_gpu and name in _CUDNN:  # tf32 is torch's default there, and the reference runs without it
            torch.backends.cudnn.allow_tf32 = False
        try:
            result = dry_result(op, args, kwargs) if self.placement.dry else NotImplemented
            if result is NotImplemented:
                return op(*args, **kwargs)
            # Indices or counts that were never computed may send a sound kernel astray.
            is_computed = name not in (*UNWRITTEN, *_COPIES, "zeros", "zeros_like", "new_zeros", "to", "contiguous")
            self.read_a_value |= is_computed and any(map(_holds_integers, tree_leaves(result)))
            return result
        except Exception as error:
            self.torch_error = error
            if is_out_of_memory(error):
                self.largest_refused = max(self.largest_refused, bytes_of(shapes_from(op, args, kwargs)))
            raise

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_torch_own(op):
            return self.look_inside(op, args, kwargs)
        torch_work.note(op)
        name, written = name_of(op), written_by(op, args, kwargs)
        for tensor in written:
            if tensor.layout == torch.strided:
                self._blank.discard(tensor.untyped_storage().data_ptr())
                if name not in ("zero_", "fill_"):
                    self._untouched_by_torch.discard(tensor.untyped_storage().data_ptr())
        if name == "resize_" and torch.Size(args[1]).numel() > args[0].numel():
            args[0].set_(args[0].clone())  # guarded memory cannot grow
        result = self._result(op, args, kwargs)
        if name in ("zero_", "fill_") and args[0].layout == torch.strided:
            self._note_filled(args[0])
        if op.is_view or (written and name != "resize_"):
            return result
        if (name in UNWRITTEN or name in _FILLED or name in _COPIES) and not written and self._is_movable(result):
            result = self._moved(result, name)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
                self._note(leaf, blank=name in UNWRITTEN)
        return result

    def _note(self, made: torch.Tensor, blank: bool) -> None:
        if type(made) is torch.Tensor and made.numel():
            (self._blank.add if blank else self._blank.discard)(made.untyped_storage().data_ptr())
        if self.has_room():
            self._bytes += made.numel() * made.element_size()
            self.made.append(made.detach())

    def has_room(self) -> bool:
        return len(self.made) < _MOST_TENSORS and (self._bytes < _MOST_BYTES or self.placement.dry)

    def _is_movable(self, made: torch.Tensor) -> bool:
        return (
            type(made) is torch.Tensor
            and made.layout == torch.strided
            and not made.is_meta
            and (made.get_device() >= 0) == self.on_gpu
            and 0 < made.untyped_storage().nbytes() < _MOST_BYTES
            and self.has_room()
            and not self.placement.dry
            and not (self.on_gpu and torch.cuda.is_current_stream_capturing())  # mapping memory would end the capture
        )

    def _moved(self, made: torch.Tensor, name: str) -> torch.Tensor:
        placed = moved(made, self.placement, is_blank=name in UNWRITTEN)
        if name not in _COPIES:
            self._untouched_by_torch.add(placed.tensor.untyped_storage().data_ptr())
        self.placed.append(placed)
        if name in _FILLED:
            self._note_filled(placed.tensor)
        return made
