"""The witnesses of a reference whose work no op shows: numpy, plain Python, or another kernel.

Stable code gives nearly the right answer for nearly the right inputs. So the reference is run on inputs that are off by
what a sum as long as its longest could lose, and its results are moved by as much.
"""

import functools

import torch

from verify.errors import raise_if_out_of_memory
from verify.oracle.formats import comparable_form, roundoff, widen
from verify.oracle.tape.kinds import holds_floats
from verify.oracle.witnesses import noise, sums
from verify.oracle.witnesses.source import Compute, Convert, Results, Source, Testimony, on_other_inputs
from verify.oracle.witnesses.witness import Formats
from verify.torch_private import with_function_modes


class BlackBox(Source):
    seconds = 0.0

    def __init__(self, compute: Compute, native: Results, formats: Formats, is_a_kernel: bool) -> None:
        """A kernel is never handed float64, whose bytes it might read as those of its own dtype."""
        self.compute, self.native, self.formats, self.is_a_kernel = compute, native, formats, is_a_kernel

    def _run(self, convert: Convert) -> Results | None:
        try:
            with with_function_modes():
                results = self.compute(convert)
        except Exception as error:
            raise_if_out_of_memory(error)
            return None
        is_alike = {x: got.shape for x, got in results.items()} == {x: got.shape for x, got in self.native.items()}
        return {output: comparable_form(value) for output, value in results.items()} if is_alike else None

    @functools.cached_property
    def _in_float64(self) -> Results | None:
        """None unless it takes float64."""
        return None if self.is_a_kernel else self._run(widen)

    @functools.cached_property
    def _given(self) -> list[torch.Tensor]:
        given: list[torch.Tensor] = []

        def noted(tensor: torch.Tensor) -> torch.Tensor:
            given.append(tensor)
            return tensor

        self._run(noted)
        return given

    def exact(self, turn: int = 0) -> Testimony | None:
        return Testimony(self._in_float64 or self.native)

    @property
    def _terms(self) -> int:
        fewest = max(min((value.numel() for value in self.native.values()), default=1), 1)
        return max((max(*x.shape, x.numel() // fewest, 1) for x in self.inputs()), default=1)

    def witness(self, number: int) -> Testimony | None:
        formats, key = self.formats, noise.key_for(number)
        share = noise.AMPLITUDE * formats.unit * (1 + 1.5 * sums.PLAIN.roundings(self._terms))
        of_half = noise.GAIN * roundoff(formats.half) if formats.half else 0

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            """Whole numbers may be flags or indices."""
            if not tensor.is_floating_point() or not holds_floats(tensor.dtype):
                return widen(tensor) if self._in_float64 else tensor
            wide = tensor.double()
            wide = noise.scaled(wide, share + of_half, key).where(wide != wide.round(), wide)
            return wide if self._in_float64 else wide.to(tensor.dtype)

        if (results := self._run(moved)) is None:
            results = self._in_float64 or self.native
        common = 1 + formats.unit * min(self._terms, 2**17) * (noise.uniform(noise.key_for(key)) - 0.5) / 2

        def blurred(result: torch.Tensor) -> torch.Tensor:
            near = noise.blurred(result.double() * common, share + 2**-9 * formats.tf32, key)
            return noise.scaled(near, of_half, noise.key_for(key)) if of_half else near

        return Testimony({x: blurred(got) if holds_floats(self.native[x].dtype) else got for x, got in results.items()})

    def inputs(self) -> list[torch.Tensor]:
        return [tensor for tensor in self._given if tensor.is_floating_point()]

    def with_inputs(self, change: Convert) -> Source:
        changed = BlackBox(on_other_inputs(self.compute, change), self.native, self.formats, self.is_a_kernel)
        changed.native = changed._run(lambda tensor: tensor) or self.native
        return changed
