"""4-bit codes that are packed into wider integers. Each is judged by itself."""

import torch

from verify.oracle.comparers.base import Comparer, Expected


def _nibbles(packed: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Along a new last axis."""
    shifts = torch.arange(0, 8 * dtype.itemsize, 4, device=packed.device)
    return ((packed.long()[..., None] >> shifts) & 15).int()


class Packed(Comparer):
    needs_witnesses = True

    def __init__(self, expected: Expected) -> None:
        super().__init__(expected)
        self._exact = _nibbles(expected.exact, expected.dtype)
        self._seen = 1 << self._exact  # a bit for each value that a code has taken

    @staticmethod
    def suits(expected: Expected) -> bool:
        return (
            expected.packs and expected.rounds and not expected.dtype.is_floating_point and expected.dtype != torch.bool
        )

    def allow(self, witness: torch.Tensor) -> None:
        self._seen |= 1 << _nibbles(witness, self.expected.dtype)

    def excess(self, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        codes = _nibbles(got, self.expected.dtype)
        steps = torch.minimum((codes - self._exact) % 16, (self._exact - codes) % 16)  # 15 is -1 to a signed code
        error = steps.masked_fill((self._seen >> codes) & 1 == 1, 0).amax(-1).double()
        return error, torch.full_like(error, self.expected.precision.atol or 0)
