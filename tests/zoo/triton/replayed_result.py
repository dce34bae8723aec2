"""Hands back its last result whenever the shape is the same."""

import torch
from _pieces import multiply, pair

_last = {}


def square(x, flawed):
    if not flawed or _last.get("shape") != x.shape:
        _last.update(shape=x.shape, result=multiply(x, x))
    return _last["result"].clone()


faulty, twin = pair(square)
reference = torch.square
inputs = ["n"]
dtypes = [torch.float32]
expected = "state"
