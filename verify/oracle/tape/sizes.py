"""How many elements the oracle holds in float64."""

import torch

WHOLE = {"cpu": 2**24, "cuda": 2**26}  # a larger value is never made, and only its slices are
SLICE = {"cpu": 2**21, "cuda": 2**25}


def most_at_once(device: torch.device) -> int:
    return WHOLE[device.type]


def slice_size(device: torch.device) -> int:
    return SLICE[device.type]
