"""Leaves `tl.dot` at its default precision, which is tf32 for float32."""

import torch
from _pieces import pair, tiled_matmul


def product(a, b, flawed):
    return tiled_matmul(a, b, 32, None if flawed else "ieee")


faulty, twin = pair(product)
reference = torch.matmul
inputs = ["m k", "k n"]
dtypes = [torch.float32]
expected = "values"
