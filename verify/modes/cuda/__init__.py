"""Builds CUDA source, for the GPU or for an emulator that runs it on the CPU."""
