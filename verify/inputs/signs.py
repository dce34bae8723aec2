"""Changes to stated values that keep what their generator may have meant by them."""

import torch

_FIRST_LOOK = 1024  # elements
# The signs of a large tensor repeat, which takes one pass over it. The period is prime, so no row repeats in step.
_REPEATED_FROM, _PERIOD = 2**24, 1_000_003


def is_symmetric(tensor: torch.Tensor) -> bool:
    is_square = tensor.ndim > 1 and tensor.shape[-1] == tensor.shape[-2]
    return is_square and tensor[..., :1, :].equal(tensor.mT[..., :1, :]) and tensor.equal(tensor.mT)


def is_continuous(tensor: torch.Tensor) -> bool:
    """Whole numbers are masks, labels or indices, even in a float dtype."""
    if not tensor.is_floating_point() or tensor.element_size() == 1:
        return False
    return bool(tensor.flatten()[:_FIRST_LOOK].frac().any() or tensor.frac().any())


def _times_a_period(flat: torch.Tensor, period: torch.Tensor) -> torch.Tensor:
    product, whole = torch.empty_like(flat), len(flat) // len(period) * len(period)
    torch.mul(flat[:whole].view(-1, len(period)), period, out=product[:whole].view(-1, len(period)))
    torch.mul(flat[whole:], period[: len(flat) - whole], out=product[whole:])
    return product


def with_either_sign(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    if not is_continuous(tensor):
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(seed)
    if tensor.numel() >= _REPEATED_FROM and not is_symmetric(tensor):
        signs = tensor.new_empty(_PERIOD).bernoulli_(generator=generator).mul_(-2).add_(1)
        return _times_a_period(tensor.flatten(), signs).view(tensor.shape)
    flips = torch.empty(tensor.shape, dtype=torch.bool, device=tensor.device).bernoulli_(generator=generator)
    if is_symmetric(tensor):
        flips = flips.triu() | flips.triu().mT
    return torch.where(flips, -tensor, tensor)
