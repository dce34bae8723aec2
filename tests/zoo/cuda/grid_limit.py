"""Puts the rows on the grid's y axis, which ends at 65,535."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.copy_rows, on="rows on y", off="")
reference = torch.clone
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
