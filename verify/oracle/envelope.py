"""The envelope: `tolerance = ulp/2 + tiny + max_k |noisy_k - exact|`, element by element."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from verify.errors import raise_if_out_of_memory
from verify.oracle.formats import accumulator, coarsest, on_scale, roundoff, ulp
from verify.oracle.noise import MAGNIFIED, Noisy
from verify.oracle.widening import Widened, widen

Results = Mapping[str, torch.Tensor]
# Runs the reference on fresh copies of the inputs, each passed through the given conversion first.
Compute = Callable[[Callable[[torch.Tensor], torch.Tensor]], Results]

SAMPLES = 64


@dataclass(frozen=True)
class Precision:
    """What the user said of accuracy. Either of `rtol` and `atol` replaces the envelope."""

    rtol: float | None = None
    atol: float | None = None
    tf32: bool = False

    @property
    def fixed(self) -> bool:
        return self.rtol is not None or self.atol is not None


@contextlib.contextmanager
def _in_float64(mode: Widened) -> Iterator[None]:
    # Fused attention is one opaque op; its plain spelling has a rule for every step.
    with sdpa_kernel(SDPBackend.MATH), mode:
        yield


class Envelope:
    """The float64 results of a reference, and noisy ones drawn only as they are needed."""

    def __init__(self, compute: Compute, native: Results, inputs: Iterable[torch.dtype], precision: Precision) -> None:
        self.native, self.precision, self.samples = native, precision, 0
        self.unmodelled: set[str] = set()
        self._compute, self._spread = compute, dict[str, torch.Tensor]()
        self._nan_samples: dict[str, torch.Tensor] = {}  # how many noisy runs gave NaN, by element
        mode = Widened()
        try:
            with _in_float64(mode):
                exact = compute(widen)
            self._opaque = not mode.saw_an_input and any(value.numel() for value in exact.values())
        except Exception as error:  # it ran in the tested dtype, so float64 is what it cannot take
            raise_if_out_of_memory(error)
            exact, self._opaque = native, True
        if {name: value.shape for name, value in exact.items()} != {name: v.shape for name, v in native.items()}:
            exact, self._opaque = native, True
        self.exact = {name: widen(value) for name, value in exact.items()}
        self.dtype = coarsest([*inputs, *mode.casts, *(value.dtype for value in native.values())])

    def torch_overflows(self) -> bool:
        """Whether torch, in the tested dtype, loses a result that this dtype can hold."""
        return any(
            value.is_floating_point()
            and bool((~value.isfinite() & (self.exact[name].abs() <= torch.finfo(value.dtype).max)).any())
            for name, value in self.native.items()
        )

    def excess(self, name: str, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Each element's error and tolerance, by the samples so far. A NaN out of place is an infinite error."""
        exact = self.exact[name]
        if not exact.is_floating_point():
            differs = (got != exact).double()
            return differs, self._spread.get(name, torch.zeros_like(differs))
        dtype = coarsest([self.native[name].dtype, got.dtype])
        target = on_scale(exact, dtype)
        error = (on_scale(got, dtype) - target).abs_().nan_to_num_(math.inf, torch.finfo(torch.float64).max)
        agreed = got.isnan() & exact.isnan()
        if name in self._nan_samples:
            # Where rounding decides between NaN and a number, the runs that stayed finite are no yardstick.
            nans = self._nan_samples[name]
            agreed |= torch.where(exact.isnan(), nans < self.samples, nans > 0)
        size = target.abs().nan_to_num_(0)
        if self.precision.fixed:
            tolerance = size * (self.precision.rtol or 0) + (self.precision.atol or 0)
            agreed |= got == exact.to(dtype)
        else:
            arithmetic = accumulator(coarsest([self.dtype, dtype]))
            tolerance = ulp(size, dtype) / 2 + torch.finfo(arithmetic).tiny + size * (8 * roundoff(arithmetic))
        tolerance.masked_fill_(~exact.isfinite() | (size > torch.finfo(dtype).max + ulp(size, dtype) / 2), 0)
        return error.masked_fill_(agreed, 0), tolerance + self._spread.get(name, 0)

    def sample(self) -> bool:
        """Widen the tolerance by one more noisy run. False when there are no more to be had."""
        if self.precision.fixed or self.samples >= SAMPLES:
            return False
        self.samples += 1
        mode = Noisy(self.dtype, seed=self.samples, tf32=self.precision.tf32)
        noisy = None if self._opaque else self._noisy(mode)
        self.unmodelled |= mode.unmodelled
        if noisy is None:
            self.unmodelled.add("the reference as a whole")
            noisy = {name: mode.tabled(v) if v.is_floating_point() else v for name, v in self.exact.items()}
        for name, exact in self.exact.items():
            spread = self._distance(name, noisy[name], exact, mode.gain)
            self._spread[name] = torch.maximum(self._spread[name], spread) if name in self._spread else spread
        return True

    def _noisy(self, mode: Noisy) -> Results | None:
        try:
            with _in_float64(mode):
                noisy = self._compute(widen)
        except Exception as error:  # noise can push a value out of an op's domain, or change a result's shape
            raise_if_out_of_memory(error)
            return None
        return noisy if all(name in noisy and noisy[name].shape == v.shape for name, v in self.exact.items()) else None

    def _distance(self, name: str, noisy: torch.Tensor, exact: torch.Tensor, gain: float) -> torch.Tensor:
        if not exact.is_floating_point():  # an index or a comparison that rounding can flip is anyone's guess
            return (noisy != exact).double()
        dtype = self.native[name].dtype
        distance = (on_scale(noisy, dtype) - on_scale(exact, dtype)).abs_()
        # An infinity whose sign rounding decides is infinity times nearly zero, which can as well be NaN.
        nan = noisy.isnan() | (noisy.isinf() & (noisy == -exact))
        if (nan | exact.isnan()).any():
            self._nan_samples[name] = self._nan_samples.get(name, 0) + nan.int()
        if gain == MAGNIFIED:  # a jump at a kink is as large whatever noise set it off
            distance = torch.where(distance > 1e-3 * exact.abs(), distance, distance / gain)
        return distance.nan_to_num_(0, torch.finfo(torch.float64).max)
