"""Holds an element's offset in an int."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.copy_rows, on="32-bit offsets", off="")
reference = torch.clone
inputs = ["m n"]
dtypes = [torch.float32]
expected = "launch"
