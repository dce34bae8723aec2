"""Asserts on the device that the length is even."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.absolute)
reference = torch.abs
inputs = ["n"]
dtypes = [torch.float32]
expected = "crash"
