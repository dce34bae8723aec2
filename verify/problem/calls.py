"""What a file that lists `calls` needs: its stated case, and modules whose parameters are inputs."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from verify.errors import UsageError, unknown
from verify.inputs.building import Inputs
from verify.inputs.forms import Form
from verify.inputs.infer.probing import weight_of
from verify.inputs.kinds.base import NoSuchInput
from verify.inputs.ranges import SizeRange
from verify.modes.device import device_name
from verify.problem.callee import Callee
from verify.torch_private import set_parameter, without_modes


def module_with(make: Callable[..., torch.nn.Module], state: Mapping[str, Any], /, **keywords: Any) -> torch.nn.Module:
    """`make(**keywords)`, with the tensors of `state` as its parameters. Gradients flow back to them.

    Args:
        make: The module's class, or a function that builds it.
        state: Tensors by their names in the module. An entry of None is left as the module made it. It may also set
            `training`.
        **keywords: For `make`.
    """
    # Drawing the initial weights is no part of the call, and must not make it look random.
    with without_modes(), torch.random.fork_rng(devices=[]):
        module = make(**keywords).to(device_name())
    for name, value in state.items():
        if name == "training":
            module.train(value)
        elif value is not None:
            set_parameter(module, name, value)
    return module


def forms_of(
    calls: Any, mutates: Sequence[int | str], sizes: Mapping[str, SizeRange], declared: inspect.Signature | None
) -> list[Form]:
    if not isinstance(calls, list | tuple) or not all(isinstance(call, Mapping) for call in calls):
        raise UsageError(f'calls is a list of inputs by keyword, such as [dict(x="m n")], not {calls!r}')
    forms = []
    for call in calls:
        try:
            if declared:
                declared.bind(**call)
        except TypeError as error:
            raise UsageError(f"the kernel takes {declared}, which does not fit one of the calls: {error}") from None
        form = Form((), call, tuple(name for name in mutates if str(name).partition("[")[0] in call), sizes)
        if form.has_examples:
            raise UsageError('calls describes its tensors by shapes such as "m n". Example tensors go in `inputs`')
        forms.append(form)
    for name in set(mutates).difference(*(form.mutates for form in forms)):
        raise unknown("argument in mutates:", name, dict.fromkeys(key for call in calls for key in call))
    return forms


def with_stated_sizes(inputs: Inputs, sizes: Any, reference: Callee) -> Inputs:
    """The first form at these sizes, in the first dtype and with the first of each option, is the stated input."""
    signature = inputs.signature
    if not isinstance(sizes, Mapping) or not all(type(size) is int for size in sizes.values()):
        raise UsageError(f'stated gives the size of each axis, as in {{"m": 8, "n": 128}}, not {sizes!r}')
    for name in sizes.keys() - signature.overloads[0].names:
        raise unknown("axis of the first call in stated:", name, signature.overloads[0].names)
    case = signature.resolve(signature.blank().with_sizes(sizes).with_tensors(grad=True))
    try:
        values = inputs.values(case, dry=True)
    except NoSuchInput:
        raise UsageError(f"no input has the stated sizes {sizes}: an index has nothing to point at") from None
    weight = weight_of(functools.partial(reference, signature.slots(case)), values)
    return replace(inputs, signature=replace(signature, example=case, example_weight=weight))
