"""Runs a reference in float64 with Gaussian noise of the size that rounding in the tested dtype could add."""

import functools
import math
import random
import weakref
from collections.abc import Callable
from typing import Any

import torch

from verify.errors import raise_if_out_of_memory
from verify.oracle import rules
from verify.oracle.formats import PLAIN_TOLERANCES, accumulator, half_step, roundoff
from verify.oracle.fused_attention import FusedAttention
from verify.oracle.long_sums import LONG, long_sum_errors
from verify.oracle.masking import Skipping
from verify.oracle.repeats import Repeats, repeats_in
from verify.oracle.selection import Selections
from verify.oracle.widening import Widened
from verify.torch_private import Op, decomposition_of, name_of, out_keywords, tree_map, written_by

# Float64 cannot hold noise as small as its own rounding, so the noise is magnified and the result scaled back.
MAGNIFIED = 2.0**13
_POOL = 2**18
_TF32_TRUNCATION = 2.0**-10
# Hopper's tensor cores add products of 8-bit floats with 13 bits of fraction. A sound kernel moves that sum to float32
# at least once in so many terms.
_FP8_SUM_TRUNCATION, _FP8_SUM_TERMS = 2.0**-13, 128


@functools.cache
def _pool(device: torch.device) -> torch.Tensor:
    return torch.randn(2 * _POOL, generator=torch.Generator().manual_seed(0), device="cpu").to(device, torch.float64)


def _is_wide(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype == torch.float64


def _on_floats(change: Callable[[torch.Tensor], torch.Tensor], tree: Any) -> Any:
    if isinstance(tree, torch.Tensor):
        return change(tree) if _is_wide(tree) else tree
    return tree_map(lambda leaf: change(leaf) if _is_wide(leaf) else leaf, tree)


class Noisy(Widened):
    """Exact zeros get no noise, nor do ops that round nothing: ties and kinks then fall as torch documents."""

    notes_habits = False

    def __init__(
        self,
        dtype: torch.dtype,
        seed: int,
        tf32: bool = False,
        selections: Selections | None = None,
        follows_casts: bool = True,
        fp8_factors: bool = False,
        fused: bool = False,
    ) -> None:
        """Without `follows_casts` every op rounds to `dtype`, as a backward pass may from what was saved in it.

        With `fused`, nothing rounds to a half type up to the first softmax.
        """
        super().__init__(selections)
        self.follows_casts, self.fp8_factors = follows_casts, fp8_factors
        self.saw_a_softmax, self._is_fused = False, fused
        self._whole: weakref.WeakSet[Any] = weakref.WeakSet()  # storages that hold whole numbers for certain
        self.dtype, self.tf32, self.rng = dtype, tf32, random.Random(seed)
        self.gain = MAGNIFIED if dtype == torch.float64 else 1.0
        self.unit = roundoff(accumulator(dtype)) * self.gain
        self.tiny = torch.finfo(accumulator(dtype)).tiny * self.gain
        self.unmodelled: set[str] = set()
        self._within: list[Op] = []
        self._attention = FusedAttention(dtype, overflows=seed % 2 == 1)
        self._of_factors = torch.zeros(())  # how far rounding its factors to half could move the latest product
        self._scalable = weakref.WeakKeyDictionary[Any, tuple[torch.Tensor, Repeats | None]]()  # half products
        self._skipping = Skipping(spoils_empty_rows=seed % 4 == 2) if seed % 2 == 0 else None

    @property
    def stored_as(self) -> torch.dtype:
        """The dtype that the op under way rounds its result to."""
        return self.nominal if self.follows_casts and self.nominal in PLAIN_TOLERANCES and self.nominal else self.dtype

    @property
    def half(self) -> float:
        return roundoff(self.stored_as) if self.stored_as.itemsize == 2 and not self._is_fused else 0.0

    def _is_whole(self, value: Any) -> bool:
        if isinstance(value, torch.Tensor):
            return not value.is_floating_point() or (
                value.layout == torch.strided and value.untyped_storage() in self._whole
            )
        return not isinstance(value, float) or value.is_integer()

    def _on_whole_numbers(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Adding a zero point to a rounded code rounds nothing, and the cast after it must not truncate noise."""
        stays_whole = name in rules.KEEP_WHOLE and all(map(self._is_whole, (*args, kwargs.get("alpha"))))
        if not (stays_whole or (name in rules.MAKE_WHOLE and not kwargs)) or written_by(op, args, kwargs):
            return NotImplemented
        result = op(*args, **kwargs)
        if not _is_wide(result) or (
            stays_whole and result.numel() and result.abs().max() * roundoff(self.stored_as) > 1
        ):
            return NotImplemented
        self._whole.add(result.untyped_storage())
        return result

    def _note_an_exact_write(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        for tensor in written_by(op, args, kwargs):
            if name in rules.MAKE_WHOLE and tensor.untyped_storage().nbytes() == tensor.nbytes:
                self._whole.add(tensor.untyped_storage())
            elif not all(map(self._is_whole, args)):
                self._whole.discard(tensor.untyped_storage())

    def _cast(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        source, result = args[0], op(*args, **kwargs)
        if result.is_complex():
            return result
        if source.is_floating_point() and not result.is_floating_point() and result.dtype != torch.bool:
            limits = torch.iinfo(result.dtype)  # what does not fit comes out differently on each device
            fits = (source.double() > limits.min - 1.0) & (source.double() < limits.max + 1.0)
            return result.where(fits, (limits.min, limits.max, 0)[self.rng.randrange(3)])
        is_exact = source.is_floating_point() and roundoff(self.dtype_of(source)) >= roundoff(self.stored_as)
        return result if is_exact and self.follows_casts and not self._within else NotImplemented

    def run(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = name_of(op).removesuffix("_")
        if (result := self._on_whole_numbers(op, name, args, kwargs)) is not NotImplemented:
            return result
        if name == "_to_copy" and (result := self._cast(op, args, kwargs)) is not NotImplemented:
            return result
        accumulates = name not in ("index_put", "_index_put_impl") or (len(args) > 3 and args[3])
        if (name in rules.EXACT and not kwargs.get("reduce") and not kwargs.get("decimals")) or not accumulates:
            self._note_an_exact_write(op, name, args, kwargs)
            return op(*args, **kwargs)
        if written := written_by(op, args, kwargs):
            return self._in_place(op, name, args, kwargs, written)
        if any(torch.is_tensor(arg) and arg.is_complex() for arg in args) or name in rules.MAKE_COMPLEX:
            return self._complex(op, name, args, kwargs)
        repeats = repeats_in(args, self.dtype) if name in rules.PLAIN_PRODUCTS and not self._is_fused else None
        apply = functools.partial(self._apply_rule, op, name, kwargs=kwargs, repeats=repeats)
        result = self._skipping.result(op, args, apply) if self._skipping else apply(args)
        if name == "_softmax_backward_data":
            result = self._as_if_fused(result, *args[:3])
        if name in ("_softmax", "_safe_softmax") and not self.half:
            self._attention.note_weights(result)
        if name in ("_softmax", "_safe_softmax", "_log_softmax"):
            self.saw_a_softmax, self._is_fused = True, False
        if not self.half or (self._within and name not in rules.ROUNDED_INSIDE):
            return result
        # Further results are statistics, such as a norm's mean, which stay in float32.
        if isinstance(result, tuple) and not name.endswith("backward"):
            return (_on_floats(self._rounded, result[0]), *result[1:])
        if name in ("mul", "div") and isinstance(args[1], int | float) and _is_wide(args[0]):
            return self._scaled(op, args[0], args[1], result)
        result = _on_floats(functools.partial(self._rounded, repeats=repeats), result)
        if name in rules.PLAIN_PRODUCTS and _is_wide(result) and result.layout == torch.strided:
            self._scalable[result.untyped_storage()] = self._of_factors, repeats
        return result

    def _scaled(self, op: Op, x: torch.Tensor, scale: float, result: torch.Tensor) -> torch.Tensor:
        """In place of a product, a kernel may scale a factor and round that, as attention kernels do to the query."""
        found = self._scalable.get(x.untyped_storage()) if x.layout == torch.strided and x.is_contiguous() else None
        if found is None or found[0].numel() != x.numel():
            return self._rounded(result)
        deviation, repeats = found
        if abs(math.frexp(scale)[0]) != 0.5:  # a power of two rounds nothing
            result = self._shaken(result, op(deviation.reshape(x.shape), scale).abs(), repeats)
        return self._rounded(result, repeats)

    def _as_if_fused(self, slopes: torch.Tensor, grad: torch.Tensor, weights: torch.Tensor, dim: int) -> torch.Tensor:
        if (deviation := self._attention.of_row_sums(grad, weights, dim, self.stored_as)) is None:
            return slopes
        moved = (weights * self._shaken(torch.zeros_like(deviation), deviation)).nan_to_num_(0, 0, 0)
        return self._attention.as_a_factor(slopes + moved)

    def _complex(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Either part of a result may be off by a few roundings of its modulus, or of the terms in it."""
        result = op(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or not (result.is_complex() or _is_wide(result)) or not result.numel():
            return result
        size, moduli = result.abs(), tree_map(lambda x: x.abs() if torch.is_tensor(x) else x, args)
        if name in rules.DIFFERENCES:
            size = _size(moduli[0]) + _size(moduli[1])
        elif name in rules.SUMS or name in rules.AVERAGES:
            size = op(*moduli, **kwargs) * math.sqrt(max(max(x.shape, default=1) for x in args if torch.is_tensor(x)))
        elif torch.Tag.pointwise not in op.tags and name not in rules.PRODUCTS:  # a transform mixes all its elements
            size = size + size.square().mean().sqrt() * math.log2(result.numel() + 1)
        deviation = (self._relative(size, 8) + self._of_one_rounding(size)).expand(result.shape)
        if not result.is_complex():
            return self._shaken(result, deviation)
        result = result.resolve_conj()
        return torch.complex(self._shaken(result.real, deviation), self._shaken(result.imag, deviation))

    def _in_place(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], written: list[Any]) -> Any:
        functional = getattr(torch.ops.aten, name.replace("_index_put_impl", "index_put"), None)
        if len(written) > 1 and (result := self._decomposed(op, args, kwargs)) is not NotImplemented:
            return result  # batch norm, which writes its running statistics
        if functional is None or len(written) > 1 or not (_is_wide(written[0]) or written[0].is_complex()):
            return op(*args, **kwargs)
        args = args[:4] if name == "_index_put_impl" else args
        with self:
            result = functional(*args, **{key: value for key, value in kwargs.items() if key not in out_keywords(op)})
        if not self._is_whole(result):
            self._whole.discard(written[0].untyped_storage())
        return (written[0] if written[0].shape == result.shape else written[0].resize_(result.shape)).copy_(result)

    def _apply_rule(
        self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], repeats: Repeats | None
    ) -> Any:
        if name in rules.SUMS or name in rules.AVERAGES:
            return self._sum(op, name, args, kwargs, repeats)
        if name in rules.DIFFERENCES:
            result = op(*args, **kwargs)
            if not _is_wide(result):
                return result
            scale = abs(kwargs.get("alpha", 1))
            deviation = self._relative(_size(args[0]) + _size(args[1]) * scale)
            if self.half and scale != 1:  # unfused, the product is rounded before it is added
                deviation = deviation + self.half * scale * _size(args[1])
            return self._shaken(result, deviation)
        if name in rules.PRODUCTS and not kwargs.get("rounding_mode"):
            return _on_floats(lambda out: self._shaken(out, self._relative(out.abs(), 6)), op(*args, **kwargs))
        if name in rules.CHAINS:
            factors = args[0].shape[args[1]] if len(args) > 1 and args[0].ndim else args[0].numel()
            return _on_floats(
                lambda out: self._shaken(out, self._relative(out.abs(), 4 + factors)), op(*args, **kwargs)
            )
        elementary = name in rules.FUNCTIONS or name in rules.PRODUCTS
        if not elementary and (result := self._decomposed(op, args, kwargs)) is not NotImplemented:
            return result
        if elementary or torch.Tag.pointwise in op.tags:
            return self._function(op, name, args, kwargs)
        return _on_floats(functools.partial(self._by_table, name), self._function(op, name, args, kwargs))

    def _decomposed(self, op: Op, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        spelled_out = rules.COMPOSITES.get(op) or decomposition_of(op)
        if spelled_out is None or op in self._within:
            return NotImplemented
        self._within.append(op)
        try:
            with self:
                return spelled_out(*args, **kwargs)
        except Exception as error:  # torch's decompositions take fewer inputs than the ops that they stand for
            raise_if_out_of_memory(error)
            return NotImplemented
        finally:
            self._within.pop()

    def _function(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and _is_wide(args[0]):  # toward zero, so that acos(1) stays within its domain
            steps = self._gaussian(args[0])
            moved = args[0] * (1 - 6 * self.unit * (steps.clamp(min=0) if name in rules.JUMPS else steps.abs()))
            args = tuple(moved if arg is args[0] else arg for arg in args)  # or x != x, torch's isnan, would hold

        def shake(out: torch.Tensor) -> torch.Tensor:
            size = out.abs()
            if name in (rules.AROUND_ONE_INSIDE if self._within else rules.AROUND_ONE):
                size += size != 0
            # A power is computed as exp(y * log(x)).
            return self._shaken(out, self._relative(size * (1 + size.log().abs()) if name == "pow" else size))

        return _on_floats(shake, op(*args, **kwargs))

    def _of_narrow_factors(
        self, size: torch.Tensor, count: torch.Tensor, of_sums: torch.Tensor, left: torch.Tensor | None
    ) -> torch.Tensor | float:
        """As a share of the terms' size. Tensor cores take half types as they are, whatever the reference casts to."""
        of_tf32, is_half = 2 * _TF32_TRUNCATION if self.tf32 else 0.0, self.dtype.itemsize == 2 and not self._is_fused
        of_half = roundoff(self.dtype) * (2 / count.clamp(min=1).sqrt()).clamp(max=1) if is_half else 0.0
        if self.half:
            self._of_factors = size * of_half
        if not self.follows_casts:
            self._attention.note_product(size * (of_tf32 + of_half + of_sums), left)
        return of_tf32 + of_half if self.stored_as.itemsize > 2 else of_tf32

    def _sum(self, op: Op, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], repeats: Repeats | None) -> Any:
        scales: list[str] = [key for key in ("alpha", "beta") if key in kwargs]
        result = op(*args, **kwargs)
        sizes = op(*_on_floats(torch.abs, args), **kwargs | {key: abs(kwargs[key]) for key in scales})
        # Adding a zero rounds nothing, so only nonzero terms count.
        nonzero = _on_floats(lambda x: (x.abs() > 16 * self.tiny).double(), args)
        counts = op(*nonzero, **kwargs | dict.fromkeys(scales, 1))
        left = args[0] if name in ("mm", "bmm") and args[0].layout == torch.strided else None

        def shake(out: Any, size: Any, count: Any) -> Any:
            if not _is_wide(out):
                return out
            if name in rules.AVERAGES:
                count = count * rules.terms_averaged(name, args, out)
            share = self.unit * (4 * count.sqrt() + count)
            if repeats:
                out = self._shaken(out, size * self._of_narrow_factors(size, count, share, left), repeats)
                out += repeats.of_terms(args, self._gaussian).reshape(out.shape)
            elif name in rules.MATRIX_PRODUCTS:
                share += self._of_narrow_factors(size, count, share, left)
            if self.half and name in rules.SCATTERED_SUMS:
                share += self.half * count.sqrt()
            deviation = size * share + self.tiny * count
            if left is not None and self._attention.are_weights(left):
                deviation += op(left.abs().clamp(max=half_step(torch.float16)), args[1].abs())
            if self.fp8_factors and name in rules.MATRIX_PRODUCTS:
                terms = count.clamp(min=1, max=_FP8_SUM_TERMS)
                deviation += _FP8_SUM_TRUNCATION * (
                    size * (terms / count.clamp(min=1)).sqrt() / 2 + out.abs() * terms / 8
                )
            if self.half and (bias := rules.bias_of(name, args)) is not None:  # the same, before a bias is added
                deviation += self.half * bias.abs()
            if name in rules.PLAIN_SUMS and out.numel() and args[0].numel() > LONG * out.numel():
                drift, scatter = long_sum_errors(op, args, kwargs, self.unit, 2 ** self.rng.uniform(-1, 1))
                is_long = (count > LONG) & (scatter < deviation) & drift.isfinite()
                out = out + torch.where(is_long, drift, 0)
                deviation = torch.where(is_long, scatter + self.tiny * count, deviation)
            return self._shaken(out, deviation)

        if isinstance(result, tuple):
            return tuple(map(shake, result, sizes, counts))
        if name == "convolution" and (any(args[4]) or args[6]) and not args[1].isfinite().all():
            # Torch may skip the zeros of padding, or of a transposed stride, and a kernel multiply them by NaN.
            return torch.where(self._gaussian(result) > 0, math.nan, shake(result, sizes, counts))
        return shake(result, sizes, counts)

    def _by_table(self, name: str, out: torch.Tensor) -> torch.Tensor:
        self.unmodelled.add(name)
        return self.tabled(out)

    def tabled(self, out: torch.Tensor) -> torch.Tensor:
        """Noise by the plain rtol and atol of the dtype, with atol in units of the largest element."""
        rtol, atol = PLAIN_TOLERANCES[max(self.stored_as, accumulator(self.dtype), key=roundoff)]
        size = out.abs().nan_to_num(0, 0, 0)
        return self._shaken(out, (rtol * size + atol * size.max()) * self.gain) if out.numel() else out

    def _relative(self, size: Any, roundings: float = 4) -> torch.Tensor:
        size = torch.as_tensor(size, dtype=torch.float64)
        return torch.add(size.clamp(max=self.tiny), size, alpha=roundings * self.unit)

    def _of_one_rounding(self, size: torch.Tensor) -> torch.Tensor:
        """To a half type. Among subnormals a rounding moves a value by a fixed step, but never past zero."""
        return torch.add(size.clamp(max=half_step(self.stored_as)), size, alpha=self.half)

    def _rounded(self, out: torch.Tensor, repeats: Repeats | None = None) -> torch.Tensor:
        return self._shaken(out, self._of_one_rounding(out.abs()), repeats)

    def _shaken(self, out: torch.Tensor, deviation: torch.Tensor, repeats: Repeats | None = None) -> torch.Tensor:
        noise = self._gaussian(out)
        return torch.addcmul(out, deviation.nan_to_num(0, 0, 0), repeats.in_results(noise) if repeats else noise)

    def _gaussian(self, like: torch.Tensor) -> torch.Tensor:
        count, start = like.numel(), self.rng.randrange(_POOL)
        pool = _pool(like.device)
        if count <= _POOL:
            return pool[start : start + count].view(like.shape)
        return pool[start : start + _POOL - 5].repeat(count // (_POOL - 5) + 1)[:count].view(like.shape)


def _size(operand: Any) -> Any:
    return operand.double().abs() if isinstance(operand, torch.Tensor) else abs(operand)
