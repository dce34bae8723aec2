"""Every block adds to the total with no atomic."""

import torch
from _extension import both, kernels


def total(x, flawed):
    return kernels.add_total(x.new_zeros((), dtype=torch.float64), x, flawed).float()


faulty, twin = both(total)
reference = torch.sum
inputs = ["n"]
dtypes = [torch.float32]
expected = "races"
