"""Stages a whole tile, past the end, and uses only the elements that exist."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.staged_negate)
reference = torch.neg
inputs = ["n"]
dtypes = [torch.float32]
expected = "memory"
