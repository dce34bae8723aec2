"""Leaves the zeros to the allocator."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.clamp)
reference = torch.relu
inputs = ["n"]
dtypes = [torch.float32]
expected = "memory"
