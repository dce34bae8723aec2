"""Differentiable ops on tuned Triton kernels. Each kernel is compiled at its first call."""

from kernels_triton._launch import BACKEND as _BACKEND

relu = _BACKEND.bind("relu")
