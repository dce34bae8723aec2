"""Changes to stated values that keep what their generator may have meant by them."""

import torch


def is_symmetric(tensor: torch.Tensor) -> bool:
    return tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2] and tensor.equal(tensor.mT)


def is_continuous(tensor: torch.Tensor) -> bool:
    """Whole numbers are masks, labels or indices, even in a float dtype."""
    return tensor.is_floating_point() and tensor.element_size() > 1 and bool(tensor.frac().any())


def with_either_sign(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    if not is_continuous(tensor):
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(seed)
    flips = torch.empty(tensor.shape, dtype=torch.bool, device=tensor.device).bernoulli_(generator=generator)
    if is_symmetric(tensor):
        flips = flips.triu() | flips.triu().mT
    return torch.where(flips, -tensor, tensor)
