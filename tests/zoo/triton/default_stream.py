"""Launches on the default stream, whichever stream is current."""

import torch
from _pieces import fresh, multiply_dense, pair


def product(x, y, flawed):
    x, y, out = x.contiguous(), y.contiguous(), fresh(x)
    with torch.cuda.stream(torch.cuda.default_stream() if flawed else torch.cuda.current_stream()):
        return multiply_dense(x, y, out)


faulty, twin = pair(product)
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "streams"
