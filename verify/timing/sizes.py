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
from verify.ops import contract_of
from verify.ops.common.contract import Workload
from verify.problem.problem import Candidate
from verify.timing.job import Job

_ELEMENTS = {"gpu": (2**20, 2**26), "cpu": (2**10, 2**12)}  # of the largest tensor
_MOST_STEPS = 2**36  # a product of matrices with sides of 4,096
_PLOT_DIVISORS = (8, 4)
_KEPT = 8  # a number up to this is a window or a stride, and no size


@dataclass(frozen=True)
class Size:
    label: str
    series: str  # the line of a plot that it lies on
    candidate: Candidate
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


def _smaller(workload: Workload) -> list[Workload]:
    """With one size divided, wherever that stands."""
    varied = int(re.findall(r"\d+", workload.name)[0]) if workload.varied is None else workload.varied

    def cut(divisor: int) -> Workload:
        return _resized(workload, lambda size: size // divisor if size == varied else size)

    return list(map(cut, _PLOT_DIVISORS)) if varied else []


def _built_in_sizes(candidate: Candidate, job: Job) -> Iterator[Size]:
    dtypes = job.options.dtypes
    workloads = [each for each in contract_of(job.target.op).workloads if not dtypes or each.dtype in dtypes]
    if current_mode() == "cpu":
        workloads = [_resized(each, _emulable) for each in workloads]
    for workload in workloads:
        series = f"up to {_label(workload.name, workload.dtype)}"
        smaller = _smaller(workload) if job.for_a_plot and workload is workloads[0] else []
        for each in (workload, *smaller):
            inputs = describe([each.form], [each.dtype], [candidate.problem.reference.function])
            own, label = (
                replace(candidate, problem=replace(candidate.problem, inputs=inputs)),
                _label(each.name, each.dtype),
            )
            size = Size(label, series, own, inputs.signature.blank(), each.flops)
            yield replace(size, only_plotted=each is not workload, backward_factor=each.backward_factor)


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
    if signature.full_size and not fixed and current_mode() == "gpu":  # only the smaller module has a backward pass
        return [signature.full_size, case]
    return [case if fixed or current_mode() == "gpu" else signature.capped(case, elements[-1])]


def _file_sizes(candidate: Candidate, job: Job) -> Iterator[Size]:
    """At the shapes of its examples, or else once where the launch counts and once where the memory does."""
    signature = candidate.problem.inputs.signature
    cases, smaller, seen = _cases(signature, dict(job.sizes)), [], set()
    if job.for_a_plot:
        smaller = [signature.capped(cases[-1], cases[-1].elements // divisor**2) for divisor in _PLOT_DIVISORS]
    dtypes = signature.dtypes if job.options.dtypes else [cases[0].dtype]
    for dtype, case in itertools.product(dtypes, cases + smaller):
        typed = signature.resolve(replace(case, dtype=dtype))
        shape = max((arg.shape or () for arg in typed.tensors), key=math.prod, default=())
        label = _label("x".join(map(str, [size for _, size in typed.axes] or shape)) or "scalar", dtype)
        if label not in seen:
            seen.add(label)
            own = candidate.for_case(typed) if candidate.full_size and typed.form else candidate
            yield Size(label, dtype, own, typed, only_plotted=case not in cases)


def sizes_of(candidate: Candidate, job: Job) -> list[Size]:
    return list(_built_in_sizes(candidate, job) if job.target.op else _file_sizes(candidate, job))
