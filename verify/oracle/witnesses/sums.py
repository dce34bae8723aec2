"""What a sum errs by in the worst order that sound code uses, which is a plain loop."""

import math
from dataclasses import dataclass

import torch

_LONGEST_LOOP = 2**17  # terms, after which sound code has started another partial sum
TRANSFORMED = 16.0  # roundings of a convolution by Winograd's method or an FFT


@dataclass(frozen=True)
class TensorCores:
    """They cut their running sum where other units round it."""

    step: float  # of the sum, at most
    terms_a_cut: int
    most_terms: int  # after which sound code moves the sum to float32

    def loss(self, terms: int) -> float:
        """As a share of the sum."""
        return self.step * min(terms, self.most_terms) / self.terms_a_cut / 2


OF_HALF_TYPES = TensorCores(2.0**-23, 8, _LONGEST_LOOP)
OF_8_BIT_FLOATS = TensorCores(2.0**-13, 6, 128)  # Hopper's keep 13 bits of fraction


@dataclass(frozen=True)
class Loops:
    """How the roundings of a loop add up."""

    # Equal terms round alike. Up to so many, a bound covers that. Beyond it `drift` measures it, which is dearer.
    short: int

    def roundings(self, terms: int) -> float:
        """The standard deviation of a sum's error, in roundings of the hypotenuse of its size and its terms' norm."""
        terms = min(terms, _LONGEST_LOOP)
        return 1 + (max(terms / 7, 0.3 * math.sqrt(terms)) if terms <= self.short else 0.3 * math.sqrt(terms))

    def may_drift(self, terms: int) -> bool:
        return terms > self.short


PLAIN, MEASURED = Loops(short=256), Loops(short=32)


def drift(terms: torch.Tensor, unit: float, alignment: float) -> torch.Tensor:
    """For each row, what a loop loses beyond chance, as a share of the hypotenuse of its sum and its norm.

    A loop rounds each term to the spacing of its running sum. Those roundings cancel, unless the terms are alike or
    smaller than that spacing. `alignment`, from 0 to 1, stands for where the spacing happens to fall. This needs
    no gain: at the worst alignment it is more than any loop can lose.
    """
    count = terms.shape[-1]
    size = terms.sum(-1, keepdim=True).hypot_(torch.linalg.vector_norm(terms, dim=-1, keepdim=True))
    share = unit * (0.7 + 1.8 * alignment) * min(_LONGEST_LOOP / count, 1)
    steps = terms / (size * share)
    lost = torch.nn.functional.softshrink(steps.round().sub_(steps).sum(-1), math.sqrt(count))
    return lost.nan_to_num_(0, 0, 0) * share


def sampled_terms(first: torch.Tensor, second: torch.Tensor, count: int, key: int) -> torch.Tensor:
    """Terms like those of one element of their product."""
    turns = torch.arange(min(count, _LONGEST_LOOP), device=first.device)
    places = ((turns + 1).square_().add_(turns) * key >> 8).abs_()
    return first.take(places % first.numel()) * second.take((places >> 7) % second.numel())
