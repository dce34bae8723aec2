"""Where kernels run: on a GPU, or emulated on the CPU."""
