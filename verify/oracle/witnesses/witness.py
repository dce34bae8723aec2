"""Replays a tape as a sound implementation could compute it. There is one rule for each kind of step."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F

from verify.oracle.formats import accumulator, roundoff
from verify.oracle.tape.arithmetic import Arithmetic, Decisions, Tensors
from verify.oracle.tape.graph import Step
from verify.oracle.tape.kinds import DOMAINS, JUMPS, NEAR_ONE, NEAR_ONE_INSIDE, Kind, holds_floats
from verify.oracle.tape.program import Instruction, terms_of
from verify.oracle.tape.sizes import slice_size
from verify.oracle.witnesses import noise, sums
from verify.oracle.witnesses.noise import AMPLITUDE, GAIN
from verify.oracle.witnesses.policies import POLICIES
from verify.torch_private import arguments_by_name

# Standard deviations, in roundings. Fast divisions and functions err by an ulp or two, and scale their argument first.
_OF_A_SCALING, _OF_A_FUNCTION, _OF_AN_ARGUMENT, _OF_AN_ADDITION, _OF_A_ZERO_POINT = 1.2, 2.0, 1.2, 0.8, 8.0
_SLOW_IN_FLOAT64 = 2**16  # elements of a convolution
_TF32_EPS = 2.0**-10


@dataclass(frozen=True)
class Formats:
    """Those that a call computes in."""

    coarsest: torch.dtype
    tf32: bool = False
    has_8_bit_floats: bool = False

    @property
    def half(self) -> torch.dtype | None:
        return self.coarsest if self.coarsest.itemsize == 2 else None

    @property
    def unit(self) -> float:
        return roundoff(accumulator(self.coarsest))


class Witness(Arithmetic):
    def __init__(
        self, device: torch.device, decisions: Decisions, number: int, formats: Formats, kept: dict[Any, Any]
    ) -> None:
        """`kept` holds what the witnesses of one program have in common."""
        super().__init__(device, decisions)
        self.number, self.formats, self.kept = number, formats, kept
        self.policy, self.amplitude = POLICIES[number % len(POLICIES)], AMPLITUDE * formats.unit
        self.loops = sums.PLAIN if formats.half else sums.MEASURED
        self._drifts: dict[Step, torch.Tensor] = {}  # the share that each long sum has lost
        self._summed_so_far: dict[torch.Size, tuple[torch.Tensor | float, int]] = {}
        self._grids = [1 + noise.uniform(noise.key_for(number, -place)) for place in (2, 3)]

    def _key(self, instruction: Instruction, use: int = 0) -> int:
        return noise.key_for(self.number, instruction.turn, use)

    def _as_half(self, values: torch.Tensor, dtype: torch.dtype, instruction: Instruction) -> torch.Tensor:
        """A coarse grid would take the least subnormals to zero, with all their error. So it varies there."""
        info = torch.finfo(dtype)
        tiny = info.tiny / 2 ** (self.number // len(POLICIES) % 3)
        return noise.rounded(values, info.eps, tiny, self._grids[instruction.role.is_anew])

    def _as_read(self, instruction: Instruction, operands: Tensors) -> Tensors:
        role, half = instruction.role, self.formats.half
        operands = list(operands)
        for place, operand in enumerate(operands):
            if half and (place in role.factors or (place in role.stored and not self.policy.is_fused)):
                operands[place] = self._as_half(operand, half, instruction)
                if half == torch.float16 and role.is_product and self.policy.is_tiled:
                    operands[place].masked_fill_(operand.abs() > torch.finfo(half).max, math.nan)
            elif role.is_product and self.formats.tf32 and operand.is_floating_point():
                operands[place] = noise.rounded(operand, _TF32_EPS, 2.0**-126, self._grids[role.is_anew])
        return operands

    def computed(self, instruction: Instruction, operands: Tensors, is_a_slice: bool) -> Tensors:
        step, role = instruction.step, instruction.role
        if step.kind is Kind.TEST:
            return self._tested(instruction, operands, is_a_slice)
        if role.is_whole or not all(map(math.prod, step.shapes)) or not all(x.numel() for x in operands):
            return self.call(step, operands)
        if any(operand.is_complex() for operand in operands) or step.dtype.is_complex:
            return self._complex(instruction, operands)
        if role.is_product or role.stored or role.factors:
            operands = self._as_read(instruction, operands)
        if (rule := _RULES.get(step.kind)) is None or len(step.shapes) > 1:
            return self._unknown(instruction, operands)
        result = rule(self, instruction, operands)
        if self.policy.flushes and step.kind in (Kind.SCALE, Kind.FUNCTION):
            result = F.hardshrink(result, GAIN * torch.finfo(accumulator(self.formats.coarsest)).tiny)
        return [result]

    def finished(self, instruction: Instruction, results: Tensors) -> Tensors:
        role = instruction.role
        if role.rounds_to is None or self.policy.is_fused:
            return results
        return [
            self._stored(each, role.rounds_to, instruction) if holds_floats(each.dtype) else each for each in results
        ]

    def _stored(self, values: torch.Tensor, dtype: torch.dtype, instruction: Instruction) -> torch.Tensor:
        if values.is_complex():
            sizes = values.abs().clamp_(min=torch.finfo(dtype).tiny)
            return noise.within_modulus(values, sizes, GAIN * roundoff(dtype), self._key(instruction, 1))
        if instruction.role.is_whole or instruction.role.has_zero_point:  # small whole numbers are on the grid
            return values + (values.round().to(dtype).double() - values.round()).nan_to_num_(0, 0, 0)
        return self._as_half(values.double(), dtype, instruction)

    def _tested(self, instruction: Instruction, operands: Tensors, is_a_slice: bool) -> Tensors:
        step = instruction.step
        results = self.call(step, operands, decides=not is_a_slice)
        if step.name != "_to_copy" or step.dtype == torch.bool or step.dtype.is_floating_point:
            return results
        limits = torch.iinfo(step.dtype)  # what does not fit comes out differently on each device
        fits = (operands[0].real > limits.min - 1.0) & (operands[0].real < limits.max + 1.0)
        return [results[0].where(fits, (limits.min, limits.max, 0)[self.number % 3])]

    def _scaling(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        if (scan := instruction.role.scan) and (factor := operands[scan[0]]).is_floating_point():
            # A scan in chunks takes a run of factors from the sum of their logarithms.
            sizes = factor.abs().log_().abs_().clamp_(max=16).mul_(factor)
            moved = noise.shifted(factor, sizes, self.amplitude * scan[1] / 2, self._key(instruction, 1))
            operands = [moved if place == scan[0] else operand for place, operand in enumerate(operands)]
        (result,) = self.call(instruction.step, operands)
        share = self.amplitude * _OF_A_SCALING
        if (times := instruction.role.rounds_times) > 1:
            share = AMPLITUDE * roundoff(self.formats.coarsest) * math.sqrt(times) / 5 + share * times
            return noise.shifted(result, self._with_the_later_steps(result), share, self._key(instruction))
        return noise.scaled(result, share, self._key(instruction))

    def _with_the_later_steps(self, terms: torch.Tensor) -> torch.Tensor:
        """A running sum brings the errors of the steps before it along, however small its own terms are."""
        sizes = terms.abs().nan_to_num_(0, 0, 0)
        total, count = self._summed_so_far.get(terms.shape, (0.0, 0))
        self._summed_so_far[terms.shape] = total, count = total + sizes, count + 1
        return sizes.maximum(total / count)

    def _addition(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        """In proportion to the operands, since a kernel may scale them first."""
        step = instruction.step
        (result,) = self.call(step, operands)
        first, second = step.bound(operand.double() for operand in operands)[0][:2]
        if len(operands) == 2:
            sizes = torch.hypot(first, second)
            for place, contraction in instruction.role.starts:  # a bias rounds with each term that is added to it
                start, share = (first, second)[place].abs(), self.loops.roundings(terms_of(contraction))
                if (lost := self._drifts.get(contraction)) is not None:
                    result = torch.addcmul(result, start.nan_to_num_(0, 0, 0), lost)
                    sizes = sizes.addcmul_(start, lost.abs(), value=1 / self.amplitude)
                sizes = sizes.add_(start, alpha=share)
            if self.policy.is_tiled and not instruction.role.is_final and step.name == "add":
                result = result.masked_fill_(torch.fmin(first, second) == -math.inf, -math.inf)
        else:
            tensor, number = (first, second) if isinstance(first, torch.Tensor) else (second, first)
            sizes = tensor.abs().add_(abs(number))
            if not instruction.inputs[0].is_computed and not instruction.role.has_zero_point:
                sizes.mul_(result != 0)  # as in 1 - mask
        roundings = _OF_AN_ADDITION
        if instruction.role.has_zero_point:
            roundings = _OF_A_ZERO_POINT + self.loops.roundings(instruction.role.terms)
        return noise.shifted(result, sizes, self.amplitude * roundings, self._key(instruction))

    def _function(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        step, argument = instruction.step, operands[0]
        jumps = step.name in JUMPS or bool(step.kwargs)
        if argument.is_floating_point() and not (jumps and self.policy.is_tiled):  # an exact multiple may stay one
            moved = noise.scaled(argument, self.amplitude * _OF_AN_ARGUMENT, self._key(instruction, 1))
            if domain := DOMAINS.get(step.name):
                moved = moved.clamp(*domain).where(argument.clamp(*domain) == argument, argument)
            operands = [moved, *operands[1:]]
        (result,) = self.call(step, operands)
        share, key = self.amplitude * _OF_A_FUNCTION, self._key(instruction)
        if step.name in NEAR_ONE or (step.inside and step.name in NEAR_ONE_INSIDE):
            return noise.shifted(result, result.abs().add_(result != 0), share, key)
        if step.name == "pow" and step.args[1] not in (2, 3):  # as exp(y * log(x))
            return noise.shifted(result, result.abs().log_().abs_().add_(1).mul_(result), share, key)
        return (
            result if "round" in str(step.kwargs) or step.name == "floor_divide" else noise.scaled(result, share, key)
        )

    def _with_sizes(self, instruction: Instruction, operands: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
        """The result of a sum, and the norm of the terms of each of its elements."""
        step, role = instruction.step, instruction.role
        is_as_given = not (any(value.is_computed for value in instruction.inputs) or role.factors or self.formats.tf32)
        is_kept = is_as_given and instruction.largest <= slice_size(self.device)
        if not is_kept or (step, Kind.SUM) not in self.kept:
            both = self.call(step, operands)[0], self._norms(instruction, operands)
            if not is_kept:
                return both
            self.kept[step, Kind.SUM] = both
        return self.kept[step, Kind.SUM]

    def _norms(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        step = instruction.step
        if not step.name.startswith("convolution") or instruction.largest < _SLOW_IN_FLOAT64:
            squares = [operand.square() if operand.is_floating_point() else operand for operand in operands]
            return self.call(step, squares)[0].abs_().sqrt_()
        peaks = [torch.linalg.vector_norm(x.nan_to_num(0, 0, 0), math.inf).clamp_(min=1e-300) for x in operands]
        (sums_of_squares,) = self.call(
            step, [(x / peak).float().square_() for x, peak in zip(operands, peaks, strict=True)]
        )
        return sums_of_squares.abs_().sqrt_().double().mul_(peaks[0] * _second_factor(step, peaks))

    def _summed(self, instruction: Instruction, result: torch.Tensor, sizes: torch.Tensor, share: float) -> Any:
        return noise.shifted(result, sizes, share, self._key(instruction), by_place=self.policy.is_tiled)

    def _sum(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        step, terms = instruction.step, terms_of(instruction.step)
        result, norms = self._with_sizes(instruction, operands := [operands[0].double()])
        sizes = torch.hypot(result, norms * terms**-0.5 if step.name == "mean" else norms)
        if self.loops.may_drift(terms) and result.numel():
            rows = _rows_of(step, operands[0])
            lost = sums.drift(rows, self.formats.unit, noise.uniform(self._key(instruction, 1)))
            self._drifts[step] = lost.take(lost.abs().argmax())
            lost = lost.view(result.shape) if step.kind is Kind.SUM else lost.unsqueeze(step.args[1])
            result = torch.addcmul(result, sizes.nan_to_num_(0, 0, 0), lost)
        deviation = self.formats.unit * self.loops.roundings(terms)
        if instruction.role.is_over_windows:
            sizes, deviation = self._of_a_transform(sizes * deviation, norms, 0), 1.0
        return self._summed(instruction, result, sizes, AMPLITUDE * deviation)

    def _window(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        step = instruction.step
        result, norms = self._with_sizes(instruction, operands)
        window = arguments_by_name(step.op, step.args, step.kwargs).get("kernel_size", [4])  # type: ignore[arg-type]
        terms = max(terms_of(step), math.prod(window) ** (1 if len(window) > 1 else 2))
        return self._summed(
            instruction, result, torch.hypot(result, norms), self.amplitude * self.loops.roundings(terms)
        )

    def _scatter(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        """Atomics add in any order, and equal terms round alike."""
        step, unit = instruction.step, self.formats.unit
        if step.dtype.itemsize == 2 and not self.policy.is_fused:
            unit = roundoff(step.dtype)
        result, norms = self._with_sizes(instruction, operands)
        (counts,) = self.call(step, [(x != 0).double() if x.is_floating_point() else x for x in operands])
        counts = (counts / (step.kwargs.get("alpha") or 1)).abs_()
        sizes = result.abs().mul_(counts / 10).addcmul_(result.abs() + norms, counts.sqrt_(), value=0.3)
        return self._summed(instruction, result, sizes, AMPLITUDE * unit)

    def _chain(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        """One rounding for each factor, or the exp of a sum of logarithms."""
        (result,), terms = self.call(instruction.step, operands), terms_of(instruction.step)
        sizes = result.abs().log_().abs_().mul_(self.loops.roundings(terms)).add_(2 + terms / 8).mul_(result)
        return self._summed(instruction, result, sizes, self.amplitude)

    def _product(self, instruction: Instruction, operands: Tensors) -> torch.Tensor:
        step, formats, terms = instruction.step, self.formats, terms_of(instruction.step)
        result, norms = self._with_sizes(instruction, operands)
        sizes, deviation = torch.hypot(result, norms), formats.unit * self.loops.roundings(terms)
        common: Any = 0.0  # the share by which all its elements are off
        if formats.half or formats.tf32 or formats.has_8_bit_floats:
            loss = (sums.OF_8_BIT_FLOATS if formats.has_8_bit_floats else sums.OF_HALF_TYPES).loss(terms)
            deviation += loss / GAIN
            common = -(2 * loss + 2 * _TF32_EPS * formats.tf32) * noise.uniform(self._key(instruction, 2))
        if self.loops.may_drift(terms):
            sample = sums.sampled_terms(operands[0], _second_factor(step, operands), terms, self._key(instruction, 3))
            lost = sums.drift(sample, formats.unit, noise.uniform(self._key(instruction, 1)))
            self._drifts[step], common = lost, common + lost
        is_a_convolution = step.name.startswith("convolution") and math.prod(operands[-1].shape[2:]) > 1
        if is_a_convolution or instruction.role.is_over_windows:
            sizes, deviation = self._of_a_transform(sizes.mul_(deviation), norms, 2 if is_a_convolution else 0), 1.0
        if self.policy.is_tiled:
            result = _through_padding(instruction, operands, result)
        return self._summed(instruction, result * (1 + common), sizes, AMPLITUDE * deviation)

    def _of_a_transform(self, errors: torch.Tensor, norms: torch.Tensor, first_of_a_plane: int) -> torch.Tensor:
        """Winograd's method and an FFT mix the terms of a plane, and may hand on their sums in a half type."""
        plane = noise.typical(norms, tuple(range(first_of_a_plane, norms.ndim)))
        errors = errors.add_(plane, alpha=self.formats.unit * sums.TRANSFORMED)
        return errors.add_(norms, alpha=roundoff(self.formats.half) / 2) if self.formats.half else errors

    def _complex(self, instruction: Instruction, operands: Tensors) -> Tensors:
        """Either part of a result may be off by a few roundings of its modulus, or of the terms in it."""
        step = instruction.step
        if torch.Tag.pointwise not in getattr(step.op, "tags", ()) and step.name != "polar":
            return self._unknown(instruction, operands)
        (result,) = self.call(step, operands)
        sizes = sum((x.abs() for x in operands if step.kind is Kind.ADD), result.abs())
        return [noise.within_modulus(result, sizes, 2 * self.amplitude, self._key(instruction))]

    def _unknown(self, instruction: Instruction, operands: Tensors) -> Tensors:
        """Stable code gives nearly the right answer for nearly the right inputs."""
        longest = max((size for operand in operands for size in operand.shape), default=1)
        share, key = self.amplitude * (2 + math.sqrt(longest) / 4), self._key(instruction)
        moved = [noise.scaled(x, share, key) if x.is_floating_point() else x for x in operands]
        results = self.call(instruction.step, moved)
        return [
            noise.blurred(x.double() if x.is_floating_point() else x, share, key) if holds_floats(x.dtype) else x
            for x in results
        ]


def _rows_of(step: Step, terms: torch.Tensor) -> torch.Tensor:
    dims = arguments_by_name(step.op, step.args, step.kwargs).get("dim")  # type: ignore[arg-type]
    dims = sorted(dim % terms.ndim for dim in ([dims] if isinstance(dims, int) else dims or range(terms.ndim)))
    return terms.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))


def _second_factor(step: Step, operands: Tensors) -> torch.Tensor:
    is_of_the_weight = step.name == "convolution_backward" and not step.args[-1][0]
    return operands[1] if is_of_the_weight else operands[-1]


def _through_padding(instruction: Instruction, operands: Tensors, result: torch.Tensor) -> torch.Tensor:
    """Zero times an infinity is NaN. A tile meets such zeros, in padding or in a mask, where a plain loop does not."""
    step = instruction.step
    if step.name == "convolution" and (any(step.args[4]) or step.args[6]):
        return result + (operands[1] * 0).sum()
    return result if instruction.role.is_final else result + result * 0


_RULES: dict[Kind, Callable[[Witness, Instruction, Tensors], torch.Tensor]] = {
    Kind.SCALE: Witness._scaling,
    Kind.ADD: Witness._addition,
    Kind.FUNCTION: Witness._function,
    Kind.SUM: Witness._sum,
    Kind.SCAN: Witness._sum,
    Kind.WINDOW: Witness._window,
    Kind.SCATTER: Witness._scatter,
    Kind.CHAIN: Witness._chain,
    Kind.PRODUCT: Witness._product,
}
