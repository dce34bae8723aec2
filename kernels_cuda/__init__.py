"""Differentiable ops on tuned CUDA kernels. Each .cu file is built at its op's first call."""

from kernels_cuda._launch import BACKEND as _BACKEND

relu = _BACKEND.bind("relu")
