"""Memory for the tensors that a kernel is given or makes: poisoned, and watched around and between their elements."""

import mmap
from dataclasses import dataclass

import torch

from verify.model.failure import Side
from verify.modes.memory.guard_pages import guarded_bytes, sparse_bytes

NAN_POISON = 0xFF  # NaN in every float dtype
FINITE_POISON = 0x47  # a large positive number in every dtype, for what NaN slips through, such as a maximum
_MARGIN = 256
_GPU_ALIGNMENT = 32  # the most that any load needs; more would leave room for a stray read before the guard page
_SPARSE_FROM = 1 << 30


@dataclass(frozen=True)
class Placement:
    poison: int = NAN_POISON
    guard_start: bool = False  # on a GPU: flush against the guard page before the tensor, not the one after
    bare: bool = False  # an allocation of the exact size, for a tool that watches the bounds itself
    dry: bool = False  # large tensors are never filled or computed


@dataclass(frozen=True)
class Placed:
    tensor: torch.Tensor
    surroundings: torch.Tensor | None  # its bytes with the margins, unless it is spread over too many
    start: int  # of its storage, within them
    poison: int

    def stray_write(self) -> Side | None:
        """Where a byte outside the elements has changed."""
        if self.surroundings is None:
            return None
        shape, strides, offset = self.tensor.shape, self.tensor.stride(), int(self.tensor.storage_offset())
        width = self.tensor.element_size()
        first = self.start + offset * width
        changed = self.surroundings != self.poison
        span = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)) + 1
        if 0 not in shape:
            kept = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
            changed.as_strided((*kept, width), (*(stride * width for stride in strides), 1), first).fill_(False)
        if not changed.any():
            return None
        place = int(changed.nonzero()[0]) - first
        if place < 0:
            return Side.BEFORE
        return Side.AFTER if place >= span * width else Side.BETWEEN


def _untouched_bytes(size: int) -> torch.Tensor:
    memory = mmap.mmap(-1, size + _MARGIN, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x4000)  # MAP_NORESERVE
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


def untouched_like(like: torch.Tensor) -> torch.Tensor:
    """Zeros on the CPU that take no memory until they are written."""
    size = like.untyped_storage().nbytes()
    storage = _untouched_bytes(size).untyped_storage()[:size]
    return torch.empty(0, dtype=like.dtype).set_(storage, like.storage_offset(), like.shape, like.stride())


def _sparse(size: int, shape: tuple[int, ...], strides: tuple[int, ...], width: int, on: torch.device) -> torch.Tensor:
    if on.index is None:
        return _untouched_bytes(size)
    step, rows = max(zip(strides, shape, strict=True))
    row = size - (rows - 1) * step * width
    return sparse_bytes(size, ((i * step * width, i * step * width + row) for i in range(rows)), on)


def moved(tensor: torch.Tensor, placement: Placement, is_blank: bool) -> Placed:
    """Puts a tensor that a torch op has just made into placed memory."""
    device = torch.device("cuda", tensor.get_device()) if tensor.get_device() >= 0 else torch.device("cpu")
    placed = place(tuple(tensor.shape), tensor.stride(), 0, tensor.dtype, device, placement)
    if not is_blank:
        placed.tensor.copy_(tensor)
    tensor.set_(placed.tensor.untyped_storage(), 0, tensor.shape, tensor.stride())
    return placed


def place(
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    dtype: torch.dtype,
    device: torch.device,
    placement: Placement,
    *,
    spare: bool = False,
) -> Placed:
    """A tensor full of poison. With `spare`, its storage takes in the margin after it."""
    width, on_gpu = dtype.itemsize, device.index is not None
    span = 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    size, start = (offset + span) * width, 0
    surroundings: torch.Tensor | None = None
    if size >= _SPARSE_FROM and torch.Size(shape).numel() * 64 < span:
        storage = _sparse(size, shape, strides, width, device).untyped_storage()
    elif placement.bare:
        storage = torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()
    else:
        padded = -(-size // _GPU_ALIGNMENT) * _GPU_ALIGNMENT
        if not on_gpu:
            surroundings, start = torch.empty(padded + 2 * _MARGIN, dtype=torch.uint8, device=device), _MARGIN
        elif placement.guard_start:
            surroundings = guarded_bytes(padded + _MARGIN, device)[: padded + _MARGIN]
        else:
            surroundings, start = guarded_bytes(padded + _MARGIN, device)[-padded - _MARGIN :], _MARGIN
        surroundings.fill_(placement.poison)
        first = int(surroundings.storage_offset()) + start
        storage = surroundings.untyped_storage()[first : first + (len(surroundings) - start if spare else size)]
    tensor = torch.empty(0, dtype=dtype, device=device).set_(storage, offset, shape, strides)
    return Placed(tensor, surroundings if size < _SPARSE_FROM else None, start, placement.poison)
