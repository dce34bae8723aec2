"""Runs a reference in float64, whatever it casts to, and keeps track of the dtype that each tensor stands for."""

import functools
import string
import weakref
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from verify.oracle import rules
from verify.oracle.formats import is_8_bit_float
from verify.oracle.open_results import writes_twice
from verify.oracle.selection import Selections
from verify.torch_private import (
    Op,
    OpMode,
    decomposition_of,
    is_torch_own,
    name_of,
    tree_map,
    without_modes,
    written_by,
)

_WIDER = dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64) | {
    torch.complex64: torch.complex128
}
_Tensor: Any = torch.Tensor
# These compare dtypes before any op runs, so a tensor that the reference holds on to would meet them still narrow.
_OF_ONE_DTYPE = (
    *(F.scaled_dot_product_attention, F.bilinear, F.prelu, torch.tensordot, torch.inner, _Tensor.inner),
    *(torch.linalg.vecdot, torch.linalg.multi_dot),
)


def widen(value: Any) -> Any:
    return value.to(_WIDER[value.dtype]) if isinstance(value, torch.Tensor) and value.dtype in _WIDER else value


def _scaled_product(
    left: Any, right: Any, left_scale: Any, right_scale: Any, bias: Any = None, *_: Any, **__: Any
) -> Any:
    product = (left.double() @ right.double()) * left_scale * right_scale
    return product if bias is None else product + bias


class Widened(OpMode):
    """Also notes what the reference does that bears on how its results are judged."""

    notes_habits = True

    def __init__(self, selections: Selections | None = None) -> None:
        super().__init__()
        self.selections = selections
        self.casts: set[torch.dtype] = set()  # those that it asks for: a correct kernel may round to them
        self.saw_an_input = False
        self.picks = False  # among elements, so that ties matter
        self.rounds = False  # floats to codes
        self.packs = False  # codes into the bits of wider ones
        self.is_open = False  # torch does not say what the result is
        self.nominal: torch.dtype | None = None  # what the result of the op under way stands for, if that is known
        self._stands_for: weakref.WeakKeyDictionary[Any, torch.dtype] = weakref.WeakKeyDictionary()
        self._depth = 0

    def dtype_of(self, tensor: torch.Tensor) -> torch.dtype:
        """The one that it would have in a plain run."""
        if tensor.dtype != torch.float64 or tensor.layout != torch.strided:
            return tensor.dtype
        return self._stands_for.get(tensor.untyped_storage(), torch.float64)

    def _nominal(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[torch.Tensor]
    ) -> torch.dtype | None:
        asked = [value for value in (*args, *kwargs.values()) if isinstance(value, torch.dtype) and value in _WIDER]
        if asked and asked[0].is_floating_point:
            return asked[0]
        flat = written or [x for arg in args for x in (arg if isinstance(arg, list | tuple) else (arg,))]
        floats = [x for x in flat if isinstance(x, torch.Tensor) and x.is_floating_point() and x.element_size() > 1]
        deciding = [x for x in floats if x.ndim] or floats
        return functools.reduce(torch.promote_types, map(self.dtype_of, deciding)) if deciding else None

    def _observe(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        first = args[0] if args and isinstance(args[0], torch.Tensor) else None
        self.saw_an_input |= bool(args) and isinstance(args[0], torch.Tensor | list)
        self.picks |= name in rules.PICKS
        self.rounds |= name in rules.ROUNDINGS or (first is not None and rules.casts_to_a_code(name, first, kwargs))
        self.packs |= first is not None and not first.is_floating_point() and rules.shifts_left(name, args)
        self.is_open = self.is_open or writes_twice(op, args, kwargs)

    def handle(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not is_torch_own(op):
            return self.look_inside(op, args, kwargs)
        if op.is_view and name_of(op) not in ("to", "lift_fresh"):
            return op(*args, **kwargs)
        written, is_outermost = written_by(op, args, kwargs), not self._depth
        if is_outermost:
            self.nominal = self._nominal(args, kwargs, written)

        def held(value: Any) -> Any:
            if isinstance(value, torch.dtype) and value in _WIDER:
                self.casts.add(value)
                return _WIDER[value]
            return value if any(value is tensor for tensor in written) else widen(value)

        args, kwargs = tuple(map(held, args)), {key: held(value) for key, value in kwargs.items()}
        if any(isinstance(value, list | tuple) for value in args):
            args = tree_map(held, args)
        self._depth += 1
        try:
            result = self._result(op, args, kwargs, is_outermost)
        finally:
            self._depth -= 1
        if written:
            return result
        # A factory left at the default dtype must not narrow what is later written into it.
        return tuple(map(self._kept, result)) if isinstance(result, tuple) and is_outermost else self._kept(result)

    def _result(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any], is_outermost: bool) -> Any:
        name = name_of(op)
        if name == "_scaled_mm" and is_8_bit_float(args[0].dtype):
            with self:
                return _scaled_product(*args, **kwargs)
        if is_outermost and self.selections and self.selections.takes(op, args):
            self.picks = True
            return self.selections.result(op, args, kwargs)
        result = self.run(op, args, kwargs)
        if is_outermost and self.notes_habits:
            self._observe(op, name, args, kwargs)
        return result

    def _kept(self, result: Any) -> Any:
        wide = widen(result)
        if (
            not self._depth
            and isinstance(wide, torch.Tensor)
            and wide.dtype == torch.float64
            and wide.layout == torch.strided
        ):
            self._stands_for[wide.untyped_storage()] = self.nominal or result.dtype
        return wide

    def run(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Torch's own cancels terms as large as the mean, which matters where there is no wider type to hide it.
        if self.nominal == torch.float64 and name_of(op) == "native_layer_norm_backward":
            return (decomposition_of(op) or op)(*args, **kwargs)
        return op(*args, **kwargs)


@functools.cache
def _default_eps(dtype: torch.dtype) -> float:
    """That of rms_norm, which releases of torch take from the dtype or from its accumulator."""
    own, of_float32 = torch.finfo(dtype).eps, torch.finfo(torch.float32).eps
    with torch.no_grad(), without_modes():
        small = F.rms_norm(torch.full((1,), 2.0**-10, dtype=dtype, device="cpu"), (1,))
    return of_float32 if dtype.itemsize == 2 and float(small) > 0.5 else own


def _as_a_product(equation: str, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Torch makes a plain `mul` of an einsum that sums over one term. To a kernel it is a matrix product still."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    first, second = inputs.split(",")
    before, _, after = first.partition("...")
    sizes = dict(zip(before, left.shape, strict=False)) | dict(zip(after[::-1], left.shape[::-1], strict=False))
    summed = [size for label, size in sizes.items() if label in second and label not in output]
    if not summed or max(summed) != 1:
        return torch.einsum(equation, left, right)
    label = next(each for each in string.ascii_letters if each not in equation)
    with_zeros = [torch.stack([factor, torch.zeros_like(factor)]) for factor in (left, right)]
    return torch.einsum(f"{label}{first},{label}{second}{arrow}{output}", *with_zeros)


class AsInAPlainRun(TorchFunctionMode):
    """Tells the reference the dtypes that its tensors stand for, so that `finfo(x.dtype)` and `.to(x.dtype)` hold."""

    def __init__(self, mode: Widened) -> None:
        super().__init__()
        self.dtype_of = mode.dtype_of

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func == _Tensor.dtype.__get__:
            return self.dtype_of(args[0])
        if func in (_Tensor.type_as, _Tensor.to) and len(args) == 2 and isinstance(args[1], torch.Tensor):
            return args[0].to(args[1].device, self.dtype_of(args[1]))
        if func in (F.rms_norm, torch.rms_norm) and args:
            named = dict(zip(("normalized_shape", "weight", "eps"), args[1:], strict=False)) | kwargs
            if named.get("eps") is None:
                return func(args[0], **named | {"eps": _default_eps(self.dtype_of(args[0]))})
        if func is torch.einsum and len(args) == 3 and isinstance(args[0], str):
            return _as_a_product(*args)
        if func in _OF_ONE_DTYPE:
            args, kwargs = tree_map(widen, (args, kwargs))
        return func(*args, **kwargs)
