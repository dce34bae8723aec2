"""Deepens its tiles for long products until they no longer fit in shared memory."""

import torch
from _pieces import pair, tiled_matmul


def product(a, b, flawed):
    return tiled_matmul(a, b, 1024 if flawed and a.shape[1] > 512 else 32, None)


faulty, twin = pair(product)
reference = torch.matmul
inputs = ["m k", "k n"]
dtypes = [torch.float16]
expected = "launch"
