"""Uploads its factor again only when the length changes."""

import torch
from _extension import both, kernels
from hypothesis import strategies as st

faulty, twin = both(kernels.scale)
reference = torch.mul
inputs = ["n", st.sampled_from([1.0, 2.0, 3.0])]
dtypes = [torch.float32]
expected = "state"
