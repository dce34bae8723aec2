"""From a kernel, a reference and inputs as a user wrote them, to a subject."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from verify.cases.describe import argument_names, describe, entries, parameters_of
from verify.cases.dtypes import FLOATS
from verify.cases.specs import Form, SizeRange, TensorSpec
from verify.cases.tensors import Inputs
from verify.checks.run import same_bits
from verify.checks.subject import Callee, Subject
from verify.errors import UsageError
from verify.modes.device import device_name
from verify.ops import contract_of
from verify.oracle.envelope import Precision
from verify.runner.examples import from_examples
from verify.runner.modules import SharedState, share_state
from verify.runner.target import Options, Origin

_MOST_FIXED_ELEMENTS = 2**27


@dataclass(frozen=True)
class Request:
    kernel: Any
    reference: Any = None
    inputs: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, Any] = field(default_factory=dict)
    mutates: Sequence[int | str] = ()
    like: str | None = None
    options: Options = field(default_factory=Options)
    origin: Origin | None = None
    seeded_alike: bool = False  # KernelBench builds both modules from one seed, and states one dtype
    scaled: str = ""  # why the examples are not of the stated sizes


def _size_ranges(written: Any) -> dict[str, SizeRange]:
    if not isinstance(written, Mapping) or not all(isinstance(size, SizeRange | int) for size in written.values()):
        raise UsageError(f'sizes maps axes to ranges, as in {{"k": verify.sizes(max=4096)}}, not {written!r}')
    return {name: SizeRange(size, size) if isinstance(size, int) else size for name, size in written.items()}


def _takes(declared: inspect.Signature | None, form: Form) -> bool:
    try:
        return declared is None or bool(declared.bind(*form.args, **form.kwargs))
    except TypeError:
        return False


def _forms(request: Request) -> list[Form]:
    if not isinstance(request.inputs, list | tuple):
        raise UsageError(f'inputs is a list, such as ["m n", "m n"], not {request.inputs!r}')
    if not isinstance(request.kwargs, Mapping) or not isinstance(request.mutates, list | tuple):
        raise UsageError("kwargs is a dict of inputs by keyword, and mutates a list of positions or keywords")
    sizes, declared = _size_ranges(request.sizes), parameters_of(request.kernel)
    if request.inputs or request.kwargs:
        form = Form(tuple(request.inputs), request.kwargs, tuple(request.mutates), sizes)
        if not _takes(declared, form):
            raise UsageError(f"the kernel takes {declared}, which does not fit the {len(entries(form))} inputs given")
        return [form]
    if request.like is None:
        raise UsageError('no inputs: give shapes such as "m n", example tensors, or like="softmax"')
    forms = [form for form in contract_of(request.like).forms if _takes(declared, form)]
    if not forms:
        raise UsageError(f"the kernel takes {declared}, which fits no way of calling {request.like}")
    return [replace(form, sizes={**form.sizes, **sizes}) for form in forms]


def _written_by_reference(inputs: Inputs, reference: Callee) -> set[str]:
    """In-place and `out=` arguments need no declaring: the reference shows which they are."""
    signature = inputs.signature
    case = signature.blank()
    case = signature.resolve(case.with_sizes(dict.fromkeys(case.sizes, 3)))
    try:
        before = inputs.values(case, device_name())
        after = {name: value.clone() if torch.is_tensor(value) else value for name, value in before.items()}
        reference(inputs.slots(case), after)
    except Exception:  # the search reports a reference that raises
        return set()
    tensors = [slot.name for slot in inputs.slots(case) if slot.key is not None and torch.is_tensor(before[slot.name])]
    return {name for name in tensors if not same_bits(before[name], after[name])}


def _inputs(request: Request, forms: list[Form], reference: Callee, state: SharedState, options: Options) -> Inputs:
    functions: list[Callable[..., Any]] = [request.kernel, reference.function]
    if any(isinstance(written, torch.Tensor) for written in entries(forms[0]).values()):
        own_dtype_only = request.seeded_alike or state.incomplete
        return from_examples(forms[0], functions, reference, state, options, own_dtype_only)
    inputs = describe(forms, options.dtypes or FLOATS, functions, state.slots(), state.values)
    varies = any(isinstance(s.spec, TensorSpec) and not s.spec.dtype for c in inputs.signature.calls for s in c.slots)
    return (
        inputs if varies else replace(inputs, signature=replace(inputs.signature, dtypes=inputs.signature.dtypes[:1]))
    )


def subject_of(request: Request, options: Options) -> Subject:
    function = request.reference
    if function is None and request.like is not None:
        function = contract_of(request.like).reference
    for role, value in (("kernel", request.kernel), ("reference", function)):
        if type(value).__module__.startswith("triton."):
            raise UsageError(
                f"the {role} is a bare Triton kernel: name the function that takes tensors and launches it"
            )
        if not callable(value):
            raise UsageError(f"the {role} must be callable, not {value!r}")
    state = share_state(request.kernel, function, request.seeded_alike)
    kernel, reference = Callee(request.kernel, state.kernel_names), Callee(function, state.reference_names)
    forms = _forms(request)
    inputs = _inputs(request, forms, reference, state, options)
    if (least := inputs.signature.blank().elements) > _MOST_FIXED_ELEMENTS:
        raise UsageError(
            f"the smallest case has {least:,} elements in one tensor; the limit is {_MOST_FIXED_ELEMENTS:,}"
        )
    if len(forms) == 1 and not forms[0].mutates and (written := _written_by_reference(inputs, reference)):
        keys = [key for key, name in argument_names(forms[0], request.kernel, function).items() if name in written]
        inputs = _inputs(request, [replace(forms[0], mutates=tuple(keys))], reference, state, options)
    if request.scaled:
        inputs = replace(inputs, signature=replace(inputs.signature, example=None))
    precision = Precision(options.rtol, options.atol, options.precision == "tf32")
    return Subject(kernel, reference, inputs, precision, frozenset(options.skip))
