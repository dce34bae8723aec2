import importlib
from dataclasses import dataclass
from typing import Any

import pytest
import torch

from verify.inputs.kinds.choice import OneOf
from verify.inputs.kinds.indices import Indices
from verify.inputs.kinds.segments import Segments
from verify.inputs.kinds.size_of import SizeOf
from verify.inputs.kinds.tensor import AnyValues, tensor
from verify.inputs.ranges import SizeRange
from verify.inputs.shapes import evaluate, names_in, shape_of
from verify.modes.device import device_name
from verify.ops import backends, contract_of, op_names


@pytest.fixture(params=backends())
def kernels(request):
    torch.manual_seed(0)
    return importlib.import_module(backends()[request.param])


@dataclass(frozen=True)
class Sample:
    """An op, and the plainest call of its contract."""

    name: str
    function: Any
    reference: Any

    def arguments(self, dtype=torch.float32, device=None, size=3):
        form, device = contract_of(self.name).forms[0], device or device_name()
        kinds = [tensor(each) if isinstance(each, str) else each for each in form.args]
        names = [name for kind in kinds for axis in getattr(kind, "axes", ()) for name in names_in(axis)]
        sizes = {name: form.sizes.get(name, SizeRange()).nearest(size + names.index(name) % 2) for name in names}
        sizes["...0"] = 2

        def draw(kind):
            match kind:
                case AnyValues():
                    values = torch.randn(shape_of(kind.axes, sizes), dtype=dtype, device=device)
                    return values.to(getattr(torch, kind.dtype) if kind.dtype else dtype).requires_grad_(kind.grad)
                case Segments():
                    total, count = evaluate(kind.total, sizes), evaluate(kind.axes[0], sizes)
                    return torch.tensor([0, *torch.randint(total, [count - 2]).sort().values, total], device=device)
                case Indices():
                    return torch.randint(
                        kind.low, evaluate(kind.below, sizes), shape_of(kind.axes, sizes), device=device
                    )
                case tuple():
                    return tuple(map(draw, kind))
                case SizeOf():
                    return evaluate(kind.axis, sizes)
            return kind.values[0] if isinstance(kind, OneOf) else kind

        return [draw(kind) for kind in kinds]

    def results(self, function, args):
        """The outputs, and the first one's gradients for an upstream that is the same on every call."""
        returned = function(*args)
        out, *others = returned if isinstance(returned, tuple) else [returned]
        if not out.requires_grad:
            return [out, *others]
        upstream = torch.arange(out.numel(), device=out.device).view(out.shape).to(out.dtype).cos()
        leaves = [x for x in args if getattr(x, "requires_grad", False)]
        return [out, *others, *torch.autograd.grad(out, leaves, upstream)]


@pytest.fixture(params=op_names())
def op(request, kernels):
    return Sample(request.param, getattr(kernels, request.param), contract_of(request.param).reference)
