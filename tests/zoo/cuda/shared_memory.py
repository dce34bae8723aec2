"""Stages a whole row in shared memory, which ends at 48 KB."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.copy_rows, on="staged row", off="")
reference = torch.clone
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
