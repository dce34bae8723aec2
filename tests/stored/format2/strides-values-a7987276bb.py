# ops.py:strides: out[0, 0] is 1.378107, should be 0.3781068 ± 5.3e-07; 4 of 4 elements are wrong
# cause: the strides of x. It passes with the same values when x is contiguous.
import importlib.util
import operator
import os
import sys

os.environ["TRITON_INTERPRET"] = "1"  # found with no GPU

import torch

sys.path[:0] = ['/tmp/project']
spec = importlib.util.spec_from_file_location('ops', '/tmp/project/ops.py')
module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
kernel = operator.attrgetter('strides')(module)
inf, nan = float("inf"), float("nan")


def tensor(elements, dtype, shape, strides, offset):
    """A view with these elements and strides. The memory around them holds NaN, or -1."""
    extent = offset + 1 + sum(max(size - 1, 0) * stride for size, stride in zip(shape, strides))
    memory = torch.full((extent + 4096,), nan if dtype.is_floating_point else -1, device='cpu').to(dtype)
    view = memory.as_strided(shape, strides, offset)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    view[once] = torch.as_tensor(elements, dtype=dtype).reshape(shape)[once].to(view.device)
    return view


args = {}
args['x'] = tensor([0.18905338644981384, -0.5227484703063965, -0.41306355595588684, -2.44146728515625], torch.float32, (2, 2), (1, 2), 0)
out = kernel(args['x'])
got = out[0, 0].item()
expected, tolerance = 0.3781067728996277, 2.1075956564420295e-06  # by the reference, in float64
right = got == expected or abs(got - expected) <= tolerance or (got != got and expected != expected)
if not right:
    raise AssertionError('out[0, 0]' + f" is {got}, should be {expected}")
print("This case passes.")
