"""The sizes at which a kernel is timed."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from verify.errors import unknown
from verify.inputs.describe import describe
from verify.inputs.kinds.base import TensorKind
from verify.inputs.kinds.indices import Indices
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.signature import Signature
from verify.model.case import BATCH_AXES, Case
from verify.modes.device import current_mode
from verify.ops.common.contract import Workload
from verify.problem.callee import Subject

_ELEMENTS = {"gpu": (2**20, 2**26), "cpu": (2**10, 2**12)}  # of the largest tensor
_MOST_STEPS = 2**36  # a product of matrices with sides of 4,096
_PLOT_DIVISORS = (8, 4)
_KEPT = 8  # a number up to this is a window or a stride, and no size


@dataclass(frozen=True)
class Size:
    label: str
    series: str  # the line of a plot that it lies on
    subject: Subject
    case: Case
    flops: int | None = None  # of the forward pass; None if not stated
    only_plotted: bool = False
    backward_factor: float = 2


def _label(shape: str, dtype: str) -> str:
    return f"{shape}-{dtype}-emulated" if current_mode() == "cpu" else f"{shape}-{dtype}"


def _resized(workload: Workload, resize: Callable[[int], int]) -> Workload:
    def text(words: str) -> str:
        return re.sub(r"(?<![/\d])\d+", lambda n: n[0] if int(n[0]) <= _KEPT else str(resize(int(n[0]))), words)

    def resized(written: Any) -> Any:
        match written:
            case Indices():  # there may be too few places left for distinct ones
                return replace(written, low=int(text(str(written.low))), unique=False).with_expressions(text)
            case TensorKind():
                return written.with_expressions(text)
            case SizeOf():
                return SizeOf(text(written.axis))
            case tuple():
                return tuple(map(resized, written))
        return text(written) if isinstance(written, str) else written

    kwargs = {key: resized(written) for key, written in workload.form.kwargs.items()}
    form = replace(workload.form, args=tuple(map(resized, workload.form.args)), kwargs=kwargs)
    varied = workload.varied and resize(workload.varied)
    return Workload(text(workload.name), form, workload.dtype, varied=varied)


def _emulable(size: int) -> int:
    """Small, and as well or badly aligned."""
    return 8 * math.ceil(math.sqrt(size) / 8) + size % 8


def _smaller(workload: Workload) -> Iterator[Workload]:
    """With one size divided, wherever that stands."""
    varied = int(re.findall(r"\d+", workload.name)[0]) if workload.varied is None else workload.varied

    def cut(divisor: int) -> Workload:
        return _resized(workload, lambda size: size // divisor if size == varied else size)

    return map(cut, _PLOT_DIVISORS if varied else ())


def built_in_sizes(subject: Subject, workloads: tuple[Workload, ...], for_a_plot: bool) -> Iterator[Size]:
    for number, workload in enumerate(workloads):
        workload = _resized(workload, _emulable) if current_mode() == "cpu" else workload
        series = f"up to {_label(workload.name, workload.dtype)}"
        for each in (workload, *(_smaller(workload) if for_a_plot and not number else ())):
            inputs = describe([each.form], [each.dtype], [subject.reference.function])
            own, label = replace(subject, inputs=inputs), _label(each.name, each.dtype)
            yield Size(
                label, series, own, inputs.signature.blank(), each.flops, each is not workload, each.backward_factor
            )


def _grown(signature: Signature, elements: int, fixed: Mapping[str, int]) -> Case:
    """Double the free axes in turn, the last first, until the largest tensor has `elements`."""
    overload = signature.overloads[0]
    names = [BATCH_AXES[0], *overload.names] if overload.batched else overload.names
    case = signature.resolve(signature.blank().with_sizes({**dict.fromkeys(names, 1), **fixed}))
    # Where no tensor has two of the axes, as in an outer product, it is the result that crosses them.
    crossed = max((len(arg.shape or ()) for arg in case.tensors), default=0) < 2
    for name in [name for name in reversed(names) if name not in fixed] * elements.bit_length():
        larger = signature.resolve(case.with_sizes({**case.sizes, name: 2 * case.sizes[name]}))
        if larger.elements <= elements and signature.work(larger) <= (elements if crossed else _MOST_STEPS):
            case = larger
    return case


def _cases(signature: Signature, fixed: Mapping[str, int]) -> list[Case]:
    for name in fixed.keys() - signature.overloads[0].names:
        raise unknown("axis in --size", name, signature.overloads[0].names)
    elements = _ELEMENTS[current_mode()]
    if (timed := [each for each in signature.workloads if each.timed]) and not fixed:
        return [x.case if current_mode() == "gpu" else signature.capped(x.like, elements[-1]) for x in timed]
    if (example := signature.example) is None:
        return [_grown(signature, count, fixed) for count in elements]
    case = signature.resolve(example.resized(fixed))
    return [case if fixed or current_mode() == "gpu" else signature.capped(case, elements[-1])]


def file_sizes(
    subject: Subject, dtypes: tuple[str, ...] | None, fixed: Mapping[str, int], for_a_plot: bool
) -> Iterator[Size]:
    """At the shapes of its examples, or else once where the launch counts and once where the memory does."""
    signature = subject.inputs.signature
    cases = _cases(signature, fixed)
    smaller = [
        signature.capped(cases[-1], cases[-1].elements // divisor**2) for divisor in _PLOT_DIVISORS if for_a_plot
    ]
    seen = set()
    for dtype, case in itertools.product(signature.dtypes if dtypes else [cases[0].dtype], cases + smaller):
        typed = signature.resolve(replace(case, dtype=dtype))
        shape = max((arg.shape or () for arg in typed.tensors), key=math.prod, default=())
        label = _label("x".join(map(str, [size for _, size in typed.axes] or shape)) or "scalar", dtype)
        if label not in seen:
            seen.add(label)
            yield Size(label, dtype, subject, typed, only_plotted=case not in cases)
