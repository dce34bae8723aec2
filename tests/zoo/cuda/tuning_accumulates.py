"""The first call for a length makes a trial launch, which adds to the same total."""

import torch
from _extension import both, kernels

_tuned = set()


def total(x, flawed):
    out = x.new_zeros((), dtype=torch.float64)
    if len(x) not in _tuned:
        _tuned.add(len(x))
        kernels.add_total(out if flawed else out.clone(), x, False)
    return kernels.add_total(out, x, False).float()


faulty, twin = both(total)
reference = torch.sum
inputs = ["n"]
dtypes = [torch.float32]
expected = "state"
