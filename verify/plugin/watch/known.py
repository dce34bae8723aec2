"""The tensors that a test has made. They bound what a launch may touch."""

import sys
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any

import torch

from verify.model.dtypes import dtype_name
from verify.torch_private import without_modes

_MOST_TENSORS, _MOST_VIEWS = 64, 64  # the latest are kept


def has_memory(value: Any) -> bool:
    return type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided and not value.is_meta


def _whole(storage: Any, dtype: torch.dtype) -> torch.Tensor:
    with without_modes():
        return torch.empty(0, dtype=dtype, device="cpu").set_(storage)


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.numel() * tensor.element_size()


def _is_called_by(test_file: str) -> bool:
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("torch", "verify", "einops"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.endswith((test_file, "conftest.py"))


class KnownTensors:
    def __init__(self) -> None:
        self._made: weakref.WeakKeyDictionary[Any, tuple[torch.Size, torch.dtype]] = weakref.WeakKeyDictionary()
        self._cut: weakref.WeakKeyDictionary[Any, deque[tuple[int, int]]] = weakref.WeakKeyDictionary()

    def add(self, tensor: torch.Tensor) -> None:
        self._made.setdefault(tensor.untyped_storage(), (tensor.shape, tensor.dtype))

    def add_view(self, view: torch.Tensor, base: torch.Tensor, test_file: str) -> None:
        """A part that the test cuts out is all that it hands over. One that a wrapper cuts may be a mere pointer."""
        if view.numel() < base.numel() and _is_called_by(test_file):
            self._cut.setdefault(view.untyped_storage(), deque(maxlen=_MOST_VIEWS)).append(_extent(view))

    def reach_of(self, tensor: torch.Tensor) -> torch.Tensor:
        """What a kernel may touch through this argument."""
        storage = tensor.untyped_storage()
        return tensor if _extent(tensor) in self._cut.get(storage, ()) else _whole(storage, tensor.dtype)

    def latest(self) -> Iterator[tuple[str, torch.Tensor]]:
        for storage, (shape, dtype) in list(self._made.items())[-_MOST_TENSORS:]:
            yield f"a {tuple(shape)} {dtype_name(dtype)} tensor", _whole(storage, dtype)
