"""Differentiable ops on tuned Triton kernels. Each kernel is compiled at its first call."""

from kernels_triton._launch import BACKEND as _BACKEND

relu = _BACKEND.bind("relu")
matmul = _BACKEND.bind("matmul")
linear = _BACKEND.bind("linear")
conv2d = _BACKEND.bind("conv2d")
max_pool2d = _BACKEND.bind("max_pool2d")
