"""Runs inside the command that `kernel-verify record` starts, and writes down the calls that launch kernels."""
