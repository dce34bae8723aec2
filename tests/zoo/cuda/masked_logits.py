"""An online softmax that is NaN once a thread meets -inf first."""

import torch
from _extension import both, kernels


def reference(x):
    return x.softmax(1)


faulty, twin = both(kernels.softmax)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "special-values"
