"""The first step of a tree reduction reads what other warps may not have written yet."""

import torch
from _extension import both, kernels


def reference(x):
    return x.sum(1)


faulty, twin = both(kernels.tree_sum)
inputs = ["m n"]
dtypes = [torch.float32]
expected = "races"
