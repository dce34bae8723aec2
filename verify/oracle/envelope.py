"""The envelope: the float64 results of a reference, and noisy ones that show how far rounding can move them."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from verify.errors import raise_if_out_of_memory
from verify.model.outputs import Output, Role
from verify.oracle.comparers import comparer_for
from verify.oracle.comparers.base import Expected, Precision
from verify.oracle.formats import coarsest, comparable_form, is_8_bit_float
from verify.oracle.noise import Noisy
from verify.oracle.selection import Imposing, Selections, spread_of
from verify.oracle.widening import AsInAPlainRun, Widened, widen

Results = Mapping[Output, torch.Tensor]
Convert = Callable[[torch.Tensor], torch.Tensor]
# Runs the reference on fresh copies of the inputs, each passed through the given conversion first.
Compute = Callable[[Convert], Results]

SAMPLES = 64
# Rounding large scores to a half type can wipe out a small weight in every run, and with it the errors that a kernel
# with float32 scores makes in that weight's terms. These further runs keep the scores.
_FUSED_SAMPLES = 16
_NEARLY_INFINITE = 1e100


@contextlib.contextmanager
def _in_float64(mode: Widened) -> Iterator[None]:
    # Fused attention is one opaque op; its plain spelling has a rule for every step.
    with sdpa_kernel(SDPBackend.MATH), AsInAPlainRun(mode), mode:
        yield


def _made_finite(tensor: torch.Tensor) -> torch.Tensor:
    wide = widen(tensor)
    is_float64 = wide.is_floating_point() and wide.element_size() == 8  # `dtype` gives the one that it stands for
    return wide.clamp(-_NEARLY_INFINITE, _NEARLY_INFINITE) if is_float64 else wide


def _shapes(results: Results) -> dict[Output, torch.Size]:
    return {output: value.shape for output, value in results.items()}


def _comparable(results: Results) -> dict[Output, torch.Tensor]:
    return {output: comparable_form(value) for output, value in results.items()}


class Envelope:
    """Noisy runs are made only as they are needed."""

    def __init__(
        self,
        compute: Compute,
        native: Results,
        inputs: Iterable[torch.dtype],
        precision: Precision,
        imposed: Mapping[int, torch.Tensor] | None = None,
    ) -> None:
        """`imposed` are picks to make in place of the reference's own, as `follow` has found them."""
        self.precision, self.imposed = precision, dict(imposed or {})
        self.ops_without_a_rule: set[str] = set()
        self.used_plain_tolerance = False  # for the reference as a whole, as it could not be followed
        self._compute, self._inputs = compute, list(inputs)
        self._dtypes = {output: value.dtype for output, value in native.items()}
        self.native = _comparable(native)
        self._begin()
        self._returns, self._followed = self._returned_picks(), dict[Output, torch.Tensor]()

    def _begin(self) -> None:
        if self.imposed:
            with Imposing(Selections(self.imposed)):
                self.native = _comparable(self._compute(lambda tensor: tensor))
        self.samples, self._most_samples = 0, SAMPLES
        mode = Widened(selections := Selections(self.imposed))
        exact = self._run(mode)
        self.picks, self.is_open, self._picks = mode.picks, mode.is_open, selections.picks if exact else []
        self._spreads = [torch.zeros_like(pick.scores, dtype=torch.float64) for pick in self._picks]
        self._opaque = exact is None or (not mode.saw_an_input and any(value.numel() for value in exact.values()))
        self.exact = {output: widen(value) for output, value in (exact or self.native).items()}
        self.dtype = coarsest([*self._inputs, *mode.casts, *self._dtypes.values()])
        self.comparers = {
            x: comparer_for(
                Expected(value, self.exact[x], self._dtypes[x], self.dtype, self.precision, mode.rounds, mode.packs)
            )
            for x, value in self.native.items()
        }

    def _run(self, mode: Widened, convert: Convert = widen) -> Results | None:
        """None if the reference takes no float64, or if noise pushes a value out of an op's domain."""
        try:
            with _in_float64(mode):
                results = self._compute(convert)
        except Exception as error:
            raise_if_out_of_memory(error)
            return None
        return _comparable(results) if _shapes(results) == _shapes(self.native) else None

    def _returned_picks(self) -> dict[int, Output]:
        """For each call of a picking op whose indices the reference returns, that output."""
        whole = {output: x.flatten() for output, x in self.exact.items() if not x.is_floating_point()}
        return {
            number: output
            for (number, pick), (output, x) in itertools.product(enumerate(self._picks), whole.items())
            if x.dtype != torch.bool
            and x.numel() == pick.returned.numel()
            and bool((x == pick.returned.flatten()).all())
        }

    def follow(self, results: Results) -> None:
        """Make the reference pick as these results have, in each row where they pick well."""
        for number, output in self._returns.items():
            if output not in results or results[output].is_floating_point() or number >= len(self._picks):
                continue
            pick = self._picks[number]
            theirs, now = pick.arranged(results[output]), self.imposed.get(number, pick.indices)
            while not (rows := pick.acceptable(theirs, self._spreads[number])).all():
                is_settled = self.samples >= 2 and not self._spreads[number].any()  # the scores are exact
                if is_settled or not self.sample():
                    break
            self.imposed[number] = theirs.where(rows, pick.indices)
            # Even the same picks must be imposed on the runs so far, in which rounding or ties may have made others.
            if self.samples or not self.imposed[number].equal(now) or not self.native[output].equal(self.exact[output]):
                self._begin()
        self._followed = {output: results[output] for output in self._returns.values() if output in results}

    def is_following(self, results: Results) -> bool:
        """Whether `follow` would change nothing."""
        returned = [output for output in self._returns.values() if output in results]
        return all(output in self._followed and self._followed[output].equal(results[output]) for output in returned)

    def torch_overflows(self) -> bool:
        """Whether torch, in the tested dtype, loses a result that this dtype can hold."""
        return any(
            value.is_floating_point()
            and bool((~value.isfinite() & (self.exact[output].abs() <= torch.finfo(value.dtype).max)).any())
            for output, value in self.native.items()
        )

    def depends_on_open_ties(self, output: Output) -> bool:
        """Whether it changes with the way that ties fall in a pick which no result gives away."""
        if not any(pick.ties_are_open and number not in self.imposed for number, pick in enumerate(self._picks)):
            return False
        first, last = (self._run(Widened(Selections(self.imposed, turn))) for turn in (1, 2))
        return first is None or last is None or not torch.allclose(first[output], last[output], 1e-12, 0, True)

    def are_limits(self, output: Output, got: torch.Tensor) -> torch.Tensor:
        """The infinities that the reference tends to as its inputs grow, though it gives NaN once they are infinite.

        Such a NaN comes from how the formula is arranged: `w * x - w * mean` has it, and `w * (x - mean)` has not.
        """
        candidates = got.isinf() & self.exact[output].isnan()
        if not candidates.any() or (near := self._run(Widened(Selections(self.imposed)), _made_finite)) is None:
            return torch.zeros_like(candidates)
        return candidates & (near[output] * got.sign() > _NEARLY_INFINITE**0.5)

    def excess(self, output: Output, got: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.comparers[output].excess(got)

    def sample(self) -> bool:
        """Widen the tolerance by one more noisy run. False when there are no more to be had."""
        if self.samples >= self._most_samples or (
            self.precision.fixed and not any(x.needs_noise for x in self.comparers.values())
        ):
            return False
        self.samples += 1
        is_backward = any(output.role is Role.GRADIENT for output in self.native)
        selections = Selections(self.imposed, self.samples)
        fp8, fused = any(map(is_8_bit_float, self._inputs)), self.samples > SAMPLES
        mode = Noisy(self.dtype, self.samples, self.precision.tf32, selections, not is_backward, fp8, fused)
        noisy = None if self._opaque else self._run(mode)
        self.ops_without_a_rule |= mode.unmodelled
        if mode.saw_a_softmax and self.dtype.itemsize == 2:
            self._most_samples = SAMPLES + _FUSED_SAMPLES
        if noisy is None:
            self.used_plain_tolerance, mode.nominal = True, None
            noisy = {output: mode.tabled(x) if x.is_floating_point() else x for output, x in self.exact.items()}
        for spread, exact, shaken in zip(self._spreads, self._picks, selections.picks, strict=False):
            torch.maximum(spread, spread_of(exact, shaken, mode.gain), out=spread)
        for output, comparer in self.comparers.items():
            if comparer.needs_noise or not self.precision.fixed:
                comparer.allow(noisy[output], mode.gain)
        return True
