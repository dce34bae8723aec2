"""Caches a table of weights by length alone, though the table also depends on the scale."""

import torch
from _pieces import multiply, pair
from hypothesis import strategies as st

_ramps = {}


def weigh(x, scale, flawed):
    key = (len(x), None if flawed else scale)
    if key not in _ramps:
        _ramps[key] = scale * (torch.arange(len(x), device=x.device) % 8).to(x.dtype)
    return multiply(x, _ramps[key])


def reference(x, scale):
    return x * (scale * (torch.arange(len(x), device=x.device) % 8))


faulty, twin = pair(weigh)
inputs = ["n", st.sampled_from([1, 2, 3])]
dtypes = [torch.float32]
expected = "state"
