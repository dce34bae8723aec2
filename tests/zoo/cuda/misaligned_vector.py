"""Reads float4 from a view that may start at any element."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.packed_negate)
reference = torch.neg
inputs = ["n"]
dtypes = [torch.float32]
expected = "memory"
