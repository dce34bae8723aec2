"""Hopper kernels in Gluon, Triton's lower-level language: one warp has TMA fetch, and two warpgroups multiply.

Plain Triton keeps a program's warps in step, so its tensor cores wait whenever it does anything else. Gluon is slow to
import, so a plan imports these modules only once it has chosen one.
"""
