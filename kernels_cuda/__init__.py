"""Differentiable ops on tuned CUDA kernels. Each .cu file is built at its op's first call."""

from kernels_cuda._launch import BACKEND as _BACKEND

relu = _BACKEND.bind("relu")
matmul = _BACKEND.bind("matmul")
linear = _BACKEND.bind("linear")
conv2d = _BACKEND.bind("conv2d")
max_pool2d = _BACKEND.bind("max_pool2d")
