"""A definition: a kernel, a reference and inputs as a user wrote them. Every form of file comes to one."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from verify.errors import UsageError, unknown
from verify.inputs.building import Inputs
from verify.inputs.describe import describe, parameters_of
from verify.inputs.forms import Form
from verify.inputs.kinds.base import TensorKind
from verify.inputs.kinds.built import Builder
from verify.inputs.ranges import SizeRange
from verify.inputs.signature import Signature, Slot
from verify.model.dtypes import FLOATS
from verify.model.options import Options
from verify.model.outputs import Output, Role
from verify.model.reach import Reach
from verify.model.remarks import Remark
from verify.model.target import Origin
from verify.modes.device import current_device
from verify.ops import contract_of
from verify.oracle.formats import same_bits
from verify.problem.builders import from_builder
from verify.problem.callee import Callee
from verify.problem.calls import forms_of, with_stated_sizes
from verify.problem.casts import with_casts
from verify.problem.examples import from_examples, with_its_spelling, with_signs_kept
from verify.problem.formats.workloads import Workload, with_workloads
from verify.problem.full_size import StatedModules, with_full_size
from verify.problem.memo import Memo
from verify.problem.modules import SharedState, carried_tensors, share_state
from verify.problem.no_reference import SELF, guessed_domain, own_reference
from verify.problem.observed import with_loops_limited, with_what_the_reference_shows
from verify.problem.patches import Patches
from verify.problem.problem import Candidate, Problem
from verify.problem.variations import with_variations

_MOST_FIXED_ELEMENTS = 2**27
_MOST_VARIED = 2**20  # elements of the smallest case


@dataclass(frozen=True)
class Definition:
    kernel: Any
    reference: Any = None
    inputs: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, Any] = field(default_factory=dict)
    mutates: Sequence[int | str] = ()
    like: str | None = None
    is_built_in: bool = False
    compare: Callable[..., object] | None = None
    options: Options = field(default_factory=Options)
    origin: Origin | None = None
    is_solution: bool = False  # KernelBench builds both modules from one seed, and states one dtype
    patches: Patches = field(default_factory=Patches)  # what the kernel's file has changed in torch
    generate: Callable[[int, str], Sequence[Any]] | None = None  # new examples, given a seed and a device
    full_size: StatedModules | None = None  # where the modules and the examples are scaled down
    workloads: Sequence[Workload] = ()  # the stated inputs, where a problem lists them
    notes: Sequence[Remark] = ()
    casts_its_inputs: bool = False  # masks and labels too, to the tested dtype
    keeps_strides: bool = False  # those that the function of `built_by` and the workloads give their tensors
    support: Callable[..., Any] | None = None  # as `Problem.support`
    calls: Sequence[Mapping[str, Any]] = ()  # several ways to call it, each with its inputs by keyword
    stated: Mapping[str, int] | None = None  # the sizes at which the first of them is the stated input


def size_ranges(written: Any) -> dict[str, SizeRange]:
    if not isinstance(written, Mapping) or not all(isinstance(size, SizeRange | int) for size in written.values()):
        raise UsageError(f'sizes maps axes to ranges, as in {{"k": verify.sizes(max=4096)}}, not {written!r}')
    return {name: SizeRange(size, size) if isinstance(size, int) else size for name, size in written.items()}


def _takes(declared: inspect.Signature | None, form: Form) -> bool:
    try:
        return declared is None or bool(declared.bind(*form.args, **form.kwargs))
    except TypeError:
        return False


def _builder(definition: Definition) -> Builder | None:
    inputs = definition.inputs if isinstance(definition.inputs, list | tuple) else [definition.inputs]
    builder = next((written for written in inputs if isinstance(written, Builder)), None)
    if builder and len(inputs) > 1:
        raise UsageError("built_by stands for all the inputs: let its function return the others too")
    return builder


def _forms(definition: Definition) -> list[Form]:
    if not isinstance(definition.inputs, list | tuple | Builder):
        raise UsageError(f'inputs is a list, such as ["m n", "m n"], not {definition.inputs!r}')
    if not isinstance(definition.kwargs, Mapping) or not isinstance(definition.mutates, list | tuple):
        raise UsageError("kwargs is a dict of inputs by keyword, and mutates a list of positions or keywords")
    sizes, declared = size_ranges(definition.sizes), parameters_of(definition.kernel)
    if definition.calls:
        return forms_of(definition.calls, definition.mutates, sizes, declared)
    if _builder(definition):
        return [Form((), definition.kwargs, tuple(definition.mutates), sizes)]
    if definition.inputs or definition.kwargs:
        form = Form(tuple(definition.inputs), definition.kwargs, tuple(definition.mutates), sizes)
        if not _takes(declared, form):
            raise UsageError(f"the kernel takes {declared}, which does not fit the {len(form.entries)} inputs given")
        return [form]
    if definition.like is None:
        raise UsageError('no inputs: give shapes such as "m n", example tensors, or like="softmax"')
    contract = contract_of(definition.like)
    asked = contract.forms + contract.rare_forms if definition.is_built_in else contract.forms
    forms = [form for form in asked if _takes(declared, form)]
    if not forms:
        raise UsageError(f"the kernel takes {declared}, which fits no way of calling {definition.like}")
    return [replace(form, sizes={**form.sizes, **sizes}) for form in forms]


def _inputs(
    definition: Definition, forms: list[Form], reference: Callee, state: SharedState, options: Options, memo: Memo
) -> Inputs:
    functions: list[Callable[..., Any]] = [definition.kernel, reference.function]
    if builder := _builder(definition):
        return from_builder(builder, forms[0], functions, state, options)
    if forms[0].has_examples:
        own_dtype_only = definition.is_solution or state.incomplete
        inputs = from_examples(forms[0], functions, reference, state, options, own_dtype_only, memo)
        return inputs if definition.generate else with_signs_kept(inputs)  # `get_inputs` promises no sign
    inputs = describe(forms, options.dtypes or FLOATS, functions, state.slots(), state.values)
    signature = inputs.signature
    kinds = [slot.kind for overload in signature.overloads for slot in overload.slots]
    if any(isinstance(kind, TensorKind) and kind.dtype is None for kind in kinds):
        return inputs
    return replace(inputs, signature=replace(signature, dtypes=signature.dtypes[:1]))  # no input follows the dtype


def _with_overwrites(inputs: Inputs, keys: Collection[int | str]) -> Inputs:
    overloads = inputs.signature.overloads
    slots = [slot for overload in overloads for slot in overload.slots if isinstance(slot.kind, TensorKind)]
    for key in keys:
        if not any(slot.answers_to(key) for slot in slots):
            names = ", ".join(dict.fromkeys(slot.name for slot in slots))
            raise UsageError(f"overwrites names {key!r}, but the tensor arguments are {names}")

    def marked(slot: Slot) -> Slot:
        return replace(slot, overwritten=True, mutable=False) if any(map(slot.answers_to, keys)) else slot

    overloads = tuple(replace(overload, slots=tuple(map(marked, overload.slots))) for overload in overloads)
    return replace(inputs, signature=replace(inputs.signature, overloads=overloads))


def _with_generator(inputs: Inputs, generate: Callable[[int, str], Sequence[Any]]) -> Inputs:
    names = {slot.place: slot.name for slot in inputs.signature.overloads[0].slots}

    def by_name(seed: int, device: str) -> dict[str, Any]:
        return {names[place]: x for place, x in Form(tuple(generate(seed, device))).leaves.items() if place in names}

    return replace(inputs, generate=by_name)


def _require_callable(role: str, value: object) -> None:
    if type(value).__module__.startswith("triton."):
        raise UsageError(f"the {role} is a bare Triton kernel: name the function that takes tensors and launches it")
    if not callable(value):
        raise UsageError(f"the {role} must be callable, not {value!r}")


def _require_sense(signature: Signature, definition: Definition, options: Options) -> None:
    axes = [name for overload in signature.overloads for name in overload.names]
    if options.batch_invariant is not None and options.batch_invariant not in axes:
        raise unknown("axis for batch_invariant:", options.batch_invariant, dict.fromkeys(axes))
    if definition.compare is not None and not callable(definition.compare):
        raise UsageError(f"compare is a function of got, expected and the inputs, not {definition.compare!r}")
    if options.fail_on is Reach.STATED and signature.example is None:
        raise UsageError("shapes such as 'm n' state no input, so --fail-on stated has nothing to run: give examples")


def _problem(definition: Definition, function: Any, state: SharedState, options: Options, memo: Memo) -> Problem:
    carried = carried_tensors(function, function)
    reference = Callee(
        function, state.reference_names, state.reference_initial, carried=carried, bound=state.reference_bound
    )
    forms = _forms(definition)
    inputs = _inputs(definition, forms, reference, state, options, memo)
    if definition.stated is not None:
        inputs = with_stated_sizes(inputs, definition.stated, reference)
    least, is_stated = inputs.signature.blank().elements, bool(inputs.signature.example or definition.workloads)
    if least > _MOST_FIXED_ELEMENTS and not is_stated:
        raise UsageError(
            f"the smallest case has {least:,} elements in one tensor; the limit is {_MOST_FIXED_ELEMENTS:,}"
        )
    if len(forms) == 1 and least <= current_device().most_judged:
        inputs = with_what_the_reference_shows(inputs, reference)
    if definition.calls:
        inputs = with_loops_limited(replace(inputs, signature=replace(inputs.signature, is_from_calls=True)), reference)
    elif inputs.signature.example:
        inputs = with_its_spelling(inputs, forms[0])
    inputs = _with_overwrites(inputs, options.overwrites or ())
    if definition.generate:
        inputs = _with_generator(inputs, definition.generate)
    if definition.casts_its_inputs and inputs.signature.example:
        inputs = with_casts(inputs, reference)
    if definition.workloads:
        inputs = with_workloads(inputs, reference, definition.workloads, memo, definition.keeps_strides)
    # A problem's own calls are all that is asked of a solution, and those of an op or of `calls` are listed.
    is_listed = definition.is_solution or definition.workloads or definition.like or definition.calls
    if not is_listed and not definition.full_size and options.reach is not Reach.STATED and least <= _MOST_VARIED:
        inputs = with_variations(inputs, definition.kernel, reference)
    _require_sense(inputs.signature, definition, options)
    return Problem(inputs, reference, options, definition.compare, state.unvaried, support=definition.support)


def _problem_with_no_reference(
    definition: Definition, kernel: Callee, state: SharedState, options: Options, memo: Memo
) -> Problem:
    """Loading never calls the kernel, which may not survive the sizes that inference tries."""
    if definition.compare is not None:
        raise UsageError('compare needs a reference to compare with, and "self" is none')
    of_the_module = {size for value in state.values.values() for size in value.shape}
    domain = guessed_domain((definition.inputs, definition.kwargs), of_the_module)
    problem = _problem(definition, domain, state, options, memo)
    return replace(problem, reference=own_reference(kernel, problem.inputs.signature.dtypes))


def candidate_of(definition: Definition, options: Options, memo: Memo) -> Candidate:
    function = definition.reference
    if function is None and definition.like is not None:
        function = contract_of(definition.like).reference
    is_its_own = isinstance(function, str) and function == SELF
    function = definition.kernel if is_its_own else function
    _require_callable("kernel", definition.kernel)
    _require_callable("reference", function)
    state = share_state(definition.kernel, function, definition.is_solution)
    carried = carried_tensors(definition.kernel, function)
    kernel = Callee(
        definition.kernel, state.kernel_names, state.kernel_initial, definition.patches, carried, state.kernel_bound
    )
    before = {name: buffer.clone() for name, buffer in state.unmatched.items()}
    if is_its_own:
        return Candidate(_problem_with_no_reference(definition, kernel, state, options, memo), kernel)
    problem = _problem(definition, function, state, options, memo)  # which calls the reference
    updated = [name for name, buffer in state.unmatched.items() if not same_bits(buffer, before[name])]
    candidate = Candidate(problem, kernel, definition.is_solution, tuple(Output(Role.WRITTEN, x) for x in updated))
    return with_full_size(candidate, definition.full_size) if definition.full_size else candidate
