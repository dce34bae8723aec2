"""Gives each column a thread, and a block ends at 1,024."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.copy_rows, on="a thread a column", off="")
reference = torch.clone
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
