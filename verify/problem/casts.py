"""KernelBench casts every input tensor to its precision, masks and labels too."""

from dataclasses import replace

from verify.errors import raise_if_out_of_memory
from verify.inputs.building import Inputs
from verify.model.dtypes import DTYPES
from verify.modes.device import current_device, device_name
from verify.problem.callee import Callee

_SMALL = 2**12  # elements


def with_casts(inputs: Inputs, reference: Callee) -> Inputs:
    """They are still drawn as whole numbers. One that the reference takes only as such, as an index, is left alone."""
    signature = inputs.signature
    assert signature.example is not None
    case = signature.capped(signature.example.with_tensors(grad=False), _SMALL)
    arguments = {slot.name for slot in inputs.slots(case) if slot.key is not None and not slot.path}
    names = [arg.name for arg in case.tensors if arg.name in arguments and not DTYPES[arg.dtype].is_float]
    if signature.weight(case) > current_device().most_judged:
        return inputs
    for name in names:
        trying = replace(inputs, cast=inputs.cast | {name})
        try:
            reference(inputs.slots(case), trying.values(case, device_name()))
        except Exception as error:
            raise_if_out_of_memory(error)
        else:
            inputs = trying
    return inputs
