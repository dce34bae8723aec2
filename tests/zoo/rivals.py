"""The usual ways to test a kernel, each on one contiguous input, for `score.py` to set beside kernel-verify."""

import itertools
import math
import os

import torch

from verify.model.options import Options
from verify.modes.active import running_kernels, synchronize
from verify.modes.device import device_name
from verify.modes.observation import Conditions, Observation, observing
from verify.problem.load import load

_numbers = itertools.count()


def _at_size(candidate, size, dtype=None):
    """The tensors of one plain case, and the kernel and reference as functions of them alone."""
    signature = candidate.problem.inputs.signature
    case = signature.resolve(signature.blank().with_sizes(dict.fromkeys(signature.overloads[0].names, size)))
    slots, values = candidate.problem.inputs.slots(case), candidate.problem.inputs.values(case, device_name())
    names = [name for name, value in values.items() if torch.is_tensor(value)]
    tensors = [values[name].to(dtype) if dtype and values[name].is_floating_point() else values[name] for name in names]

    def of_tensors(callee):
        return lambda *given: callee(slots, values | dict(zip(names, given, strict=True)))

    return tensors, of_tensors(candidate.kernel), of_tensors(candidate.problem.reference)


def allclose(candidate):
    tensors, kernel, reference = _at_size(candidate, 128)
    torch.manual_seed(0)
    expected = reference(*(tensor.clone() for tensor in tensors))
    torch.manual_seed(0)
    assert torch.allclose(kernel(*tensors), expected, rtol=1e-2, atol=1e-2)


def gradcheck(candidate):
    """In float64 if the kernel takes it, and else in its own dtype with a large step."""
    for dtype, settings in ((torch.float64, {}), (None, {"eps": 1e-2, "atol": 1e-2, "rtol": 1e-2})):
        tensors, kernel, _ = _at_size(candidate, 4, dtype)
        tensors = [tensor.requires_grad_(tensor.is_floating_point()) for tensor in tensors]
        try:
            differentiable = kernel(*tensors).requires_grad
        except Exception:
            if dtype:
                continue
            raise
        assert not differentiable or torch.autograd.gradcheck(kernel, tensors, **settings)
        return


def opcheck(candidate):
    tensors, kernel, reference = _at_size(candidate, 128)
    schema = f"({', '.join(f'Tensor x{index}' for index in range(len(tensors)))}) -> Tensor"
    op = torch.library.custom_op(f"zoo::op{next(_numbers)}", kernel, mutates_args=(), schema=schema)
    op.register_fake(reference)
    torch.library.opcheck(op, tuple(tensors))


RIVALS = {rival.__name__: rival for rival in (allclose, gradcheck, opcheck)}


def complains(rival, target):
    """Whether a rival fails a kernel. The emulators keep to themselves what a GPU would not have raised."""
    with running_kernels():
        candidate, _ = load(target, Options())
        try:
            with observing(Observation(Conditions(budget=math.inf, sanitize=False))):
                RIVALS[rival](candidate)
            synchronize()
        except Exception:
            try:
                synchronize()
            except RuntimeError:  # the GPU is lost to this process
                os._exit(1)
            return True
    return False
