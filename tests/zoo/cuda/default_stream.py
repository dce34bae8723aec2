"""Launches on the default stream, whichever is current."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.copy_rows, on="default stream", off="")
reference = torch.clone
inputs = ["m n"]
dtypes = [torch.float32]
expected = "streams"
