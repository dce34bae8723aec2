"""Launches a grid of no blocks for no rows, and never looks at the error."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.copy_rows, on="empty grid", off="")
reference = torch.clone
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
