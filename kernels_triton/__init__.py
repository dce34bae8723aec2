"""Differentiable ops on tuned Triton kernels. Each kernel is compiled at its first call."""

from kernels_triton._launch import BACKEND as _BACKEND

add = _BACKEND.bind("add")
argmax = _BACKEND.bind("argmax")
axpy = _BACKEND.bind("axpy")
conv2d = _BACKEND.bind("conv2d")
cross_entropy = _BACKEND.bind("cross_entropy")
dropout = _BACKEND.bind("dropout")
index_add = _BACKEND.bind("index_add")
linear = _BACKEND.bind("linear")
matmul = _BACKEND.bind("matmul")
max_pool2d = _BACKEND.bind("max_pool2d")
mul = _BACKEND.bind("mul")
relu = _BACKEND.bind("relu")
softmax = _BACKEND.bind("softmax")
sum = _BACKEND.bind("sum")
