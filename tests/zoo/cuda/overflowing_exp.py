"""Sigmoid as exp(x) / (1 + exp(x)) is NaN from 89 up."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.sigmoid)
reference = torch.sigmoid
inputs = ["n"]
dtypes = [torch.float32]
expected = "values"
