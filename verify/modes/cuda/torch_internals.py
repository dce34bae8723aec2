"""The private names of torch that this package uses."""

import torch


def raw_stream(device: torch.device) -> int:
    """The current stream's handle, with no Stream object made for it."""
    index = device.index
    return torch._C._cuda_getCurrentRawStream(torch.cuda.current_device() if index is None else index)
