"""fmaxf turns a NaN into 0."""

import torch
from _extension import both, kernels

faulty, twin = both(kernels.relu)
reference = torch.relu
inputs = ["n"]
dtypes = [torch.float32]
expected = "special-values"
