"""The backward pass saves memory by writing its result over the upstream gradient."""

import torch
from _pieces import fresh, multiply, multiply_dense, pair, scaling


def gradients(grad, x, weight, needed, flawed):
    grad, for_weight = grad.contiguous(), multiply(grad, x)
    return multiply_dense(grad, weight.contiguous(), grad if flawed else fresh(x)), for_weight


faulty, twin = pair(scaling(gradients))
reference = torch.mul
inputs = ["n", "n"]
dtypes = [torch.float32]
expected = "mutation"
