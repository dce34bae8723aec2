"""What a slow case may hang on. Each condition knows the nearest case that is without it."""

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.layouts import Layout

_BLOCKS = (2, 8, 16, 64, 128)
SHORT, _AMPLE = 16, 256  # sizes of an axis
_LONG, _TIMES_SHORTER = 1024, 8


class Kind(enum.StrEnum):
    LAYOUT = enum.auto()
    UNALIGNED = enum.auto()
    SHORT = enum.auto()
    LONG = enum.auto()
    OPTION = enum.auto()
    DTYPE = enum.auto()


@dataclass(frozen=True)
class Condition:
    kind: Kind
    names: tuple[str, ...] = ()  # of axes or arguments
    value: str | int = 0  # the layout, the block, the least long size, the option's repr or the dtype
    other: str = field(default="", compare=False)  # an option's repr or a dtype to try in its place

    def without(self, case: Case) -> Case:
        """The same case if the condition does not hold there."""
        sizes = {name: size for name, size in case.axes if name in self.names}
        match self.kind:
            case Kind.LAYOUT:
                return case.with_args(
                    lambda x: x.name in self.names and x.layout == self.value, layout=Layout.CONTIGUOUS
                )
            case Kind.UNALIGNED:
                return case.resized({name: size + -size % int(self.value) for name, size in sizes.items()})
            case Kind.SHORT:
                return case.resized({name: _AMPLE for name, size in sizes.items() if size <= SHORT})
            case Kind.LONG:  # by whole blocks, so that its alignment stays
                long = {name: size for name, size in sizes.items() if size >= int(self.value)}
                return case.resized({n: size // (128 * _TIMES_SHORTER) * 128 + size % 128 for n, size in long.items()})
            case Kind.OPTION:
                return case.with_args(lambda x: x.name in self.names and x.shown == self.value, shown=self.other)
        return replace(case, dtype=self.other) if case.dtype == self.value else case


def conditions_of(case: Case, signature: Signature, dtypes: Sequence[str]) -> Iterator[Condition]:
    """Those whose removal changes the work least come first."""
    laid_out = [arg for arg in case.tensors if arg.layout != Layout.CONTIGUOUS]
    yield from (Condition(Kind.LAYOUT, (arg.name,), arg.layout) for arg in laid_out)
    if len(laid_out) > 1:
        yield Condition(Kind.LAYOUT, tuple(arg.name for arg in laid_out), laid_out[0].layout)
    for block in _BLOCKS:
        ragged = tuple(name for name, size in case.axes if size % block and size > max(block, SHORT))
        yield from (Condition(Kind.UNALIGNED, (name,), block) for name in ragged)
        if len(ragged) > 1:
            yield Condition(Kind.UNALIGNED, ragged, block)
    for slot, arg in zip(signature.slots(case), case.args, strict=True):
        others = [value for value in dict.fromkeys(slot.options) if value != arg.shown]
        yield from (Condition(Kind.OPTION, (arg.name,), arg.shown, other) for other in others[:2])
    yield from (Condition(Kind.DTYPE, (), case.dtype, other) for other in dict.fromkeys(dtypes) if other != case.dtype)
    yield from (Condition(Kind.SHORT, (name,)) for name, size in case.axes if size <= SHORT)
    yield from (Condition(Kind.LONG, (name,), size) for name, size in case.axes if size >= _LONG)
