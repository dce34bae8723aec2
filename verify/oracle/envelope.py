"""The envelope: the float64 results of a reference, and how far from them its witnesses land."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping

import torch

from verify.model.outputs import Output
from verify.oracle.comparers import comparer_for
from verify.oracle.comparers.base import Comparer, Expected, Precision
from verify.oracle.formats import coarsest, comparable_form, is_8_bit_float, is_near, roundoff, widen
from verify.oracle.quiet import judging
from verify.oracle.tape.graph import Decision
from verify.oracle.tape.kinds import PICKS, TO_CODES, Kind, holds_floats
from verify.oracle.tape.sizes import most_at_once, slice_size
from verify.oracle.tape.slices import Box, boxes_of, bytes_held, part, whole_box
from verify.oracle.witnesses.black_box import BlackBox
from verify.oracle.witnesses.policies import POLICIES
from verify.oracle.witnesses.source import Compute, Convert, Results, Source, Testimony
from verify.oracle.witnesses.traced import Trace, Traced, trace_of
from verify.oracle.witnesses.witness import Formats

__all__ = ["Compute", "Convert", "Envelope", "Piece", "Results"]

WITNESSES = 64
_FAR_APART = 2**-16  # of the largest element
_HELD_VALUES = 6  # of the largest that the oracle makes, for the witnesses of a result that is judged in pieces


class Piece:
    """A result, or a box of one that is too large to judge at once."""

    def __init__(self, envelope: "Envelope", output: Output, box: Box) -> None:
        self.envelope, self.output, self.box = envelope, output, box
        self.native = comparable_form(self.of(envelope.native[output]))
        self.witnesses = 0

    def of(self, result: torch.Tensor) -> torch.Tensor:
        return result if self.box == whole_box(result.shape) else part(result, self.box)

    def within(self, testimony: Testimony) -> torch.Tensor:
        return widen(comparable_form(part(testimony.results[self.output], self.box))).to(self.native.device)

    @functools.cached_property
    def exact(self) -> torch.Tensor:
        return self.within(self.envelope.exact)

    @functools.cached_property
    def comparer(self) -> Comparer:
        return comparer_for(self.envelope.expected(self))

    def hear(self, testimony: Testimony | None) -> None:
        self.witnesses += 1
        if testimony is not None and (self.comparer.needs_witnesses or not self.envelope.precision.fixed):
            self.comparer.allow(self.within(testimony))

    def hear_another(self) -> bool:
        """Widen the tolerance by one more witness. False when there are no more to be had."""
        if self.witnesses >= WITNESSES or (self.envelope.precision.fixed and not self.comparer.needs_witnesses):
            return False
        number = self.witnesses
        testimony = self.envelope.witness(number)
        if self.witnesses == number:
            self.hear(testimony)
        return True


class Envelope:
    """Neither the float64 results nor a witness is computed until it is needed."""

    def __init__(
        self, compute: Compute, trace: Trace | None, inputs: Iterable[torch.dtype], precision: Precision
    ) -> None:
        """`trace` is that of a plain run of `compute`, if one has been made."""
        self.precision, self._compute, self._inputs = precision, compute, list(inputs)
        self._followed: dict[Output, torch.Tensor] = {}
        self._begin(trace or trace_of(compute))

    @judging()
    def _begin(self, trace: Trace) -> None:
        self.trace, self.native, self.device = trace, trace.native, trace.device
        steps = [each.step for each in trace.program.instructions]
        names = {step.name for step in steps}
        tests = [step for step in steps if step.kind is Kind.TEST]
        self.picks = not names.isdisjoint(PICKS)  # among elements, so that ties matter
        self._rounds = not names.isdisjoint(TO_CODES) or any(
            x.name == "_to_copy" and x.dtype != torch.bool for x in tests
        )
        self._packs = any(not holds_floats(x.dtype) and _shifts_left(x.name, x.args) for x in steps)
        computed_in = (step.dtype for step in steps if step.kind is not Kind.MOVE)
        self.dtype = coarsest([*self._inputs, *computed_in, *(value.dtype for value in self.native.values())])
        self._formats = Formats(self.dtype, self.precision.tf32, any(map(is_8_bit_float, self._inputs)))
        self._ask(Traced(self._compute, trace, self._formats) if trace.shows_everything else self._black_box())

    def _black_box(self, is_a_kernel: bool = False) -> Source:
        return BlackBox(self._compute, self.native, self._formats, is_a_kernel or self.trace.tape.ran_a_kernel)

    def _ask(self, source: Source) -> None:
        self.source, self.witnesses = source, 0
        self._held: dict[int, Testimony | None] = {}
        self._spreads: dict[Decision, torch.Tensor] = {}
        small = [output for output, value in self.native.items() if value.numel() <= most_at_once(self.device)]
        self.whole = {output: Piece(self, output, whole_box(self.native[output].shape)) for output in small}
        vars(self).pop("exact", None)

    @property
    def is_black_box(self) -> bool:
        return isinstance(self.source, BlackBox)

    @property
    def is_open(self) -> bool:
        """Torch does not say what the result is."""
        return self.trace.tape.is_open

    @property
    def imposed(self) -> Mapping[Decision, torch.Tensor]:
        """The picks that are made in place of the reference's own, as `follow` has found them."""
        return self.trace.tape.imposed

    def _a_kernel_has_written(self, exact: Testimony) -> bool:
        """No op shows that. Torch's own result is then far from the exact one, and no rounding explains it."""
        if self.is_black_box or any(pick.scores.isnan().any() for pick in exact.picks.values()):
            return False  # torch may sort a NaN to either end
        share = max(8 * roundoff(self.dtype), _FAR_APART)
        replayed, witnessed = functools.cache(self.source.as_traced), functools.cache(self.source.witness)
        for output in (output for output, native in self.native.items() if native.numel()):
            piece = Piece(self, output, next(boxes_of(exact.results[output], most_at_once(self.device))))
            wanted = piece.within(exact)
            if is_near(piece.native, wanted, share):
                continue
            if (again := replayed()) is None or is_near(piece.native, piece.within(again), share):
                continue
            # Atomics give other bits in each run, so that a replay in torch's dtype need not be near.
            witnesses = filter(None, map(witnessed, range(len(POLICIES))))
            if not any(_is_as_far(piece.within(each), piece.native, wanted) for each in witnesses):
                return True
        return False

    @functools.cached_property
    def exact(self) -> Testimony:
        if (testimony := self.source.exact()) is not None and not self._a_kernel_has_written(testimony):
            return testimony
        self.source = self._black_box(is_a_kernel=testimony is not None)
        return self.source.exact() or Testimony(self.native)

    def expected(self, piece: Piece) -> Expected:
        exact, value = piece.exact, self.trace.values[piece.output]
        return Expected(
            piece.native,
            exact,
            self.native[piece.output].dtype,
            self.dtype,
            self.precision,
            is_computed=value.is_computed or self.is_black_box,
            is_mixed=value.is_mixed or self.is_black_box,
            rounds=self._rounds or self.is_black_box,
            packs=self._packs,
        )

    def pieces(self, output: Output) -> Iterator[Piece]:
        if output in self.whole:
            yield self.whole[output]
        else:
            yield from (Piece(self, output, x) for x in boxes_of(self.exact.results[output], slice_size(self.device)))

    def witness(self, number: int) -> Testimony | None:
        """Each result that is judged whole hears it too."""
        if number in self._held:
            return self._held[number]
        exact, testimony = self.exact, self.source.witness(number)
        self.witnesses = max(self.witnesses, number + 1)
        for piece in self.whole.values():
            if piece.witnesses == number:
                piece.hear(testimony)
        if testimony:
            for decision, pick in testimony.picks.items():
                if decision in exact.picks and pick.scores is not exact.picks[decision].scores:
                    self._widen_spread(decision, pick.scores)
        if len(self.whole) < len(self.native):
            held = [x for each in (*self._held.values(), testimony) if each for x in each.results.values()]
            if bytes_held(held) <= _HELD_VALUES * 8 * most_at_once(self.device):
                self._held[number] = testimony and Testimony(testimony.results)
        return testimony

    def _widen_spread(self, decision: Decision, scores: torch.Tensor) -> None:
        exact = self.exact.picks[decision].scores
        if decision in self._returns and scores.shape == exact.shape and scores.dtype == torch.float64:
            spread = (scores - exact).abs_().nan_to_num_(0, math.inf)
            self._spreads[decision] = torch.maximum(self._spreads.get(decision, spread), spread)

    @functools.cached_property
    def _returns(self) -> dict[Decision, Output]:
        """For each call of a picking op whose indices the reference returns, that output."""
        indices = [x for x, value in self.native.items() if not value.is_floating_point() and value.dtype != torch.bool]
        if not self.picks or not (pieces := [self.whole[output] for output in indices if output in self.whole]):
            return {}
        return {
            decision: piece.output
            for (decision, pick), piece in itertools.product(self.exact.picks.items(), pieces)
            if piece.exact.numel() == pick.returned.numel()
            and bool((piece.exact.flatten() == pick.returned.flatten().to(piece.exact.device)).all())
        }

    def follow(self, results: Results) -> None:
        """Make the reference pick as these results have, in each row where they pick well."""
        for decision, output in self._returns.items():
            if output not in results or results[output].is_floating_point() or decision not in self.exact.picks:
                continue
            pick, piece = self.exact.picks[decision], self.whole[output]
            theirs = pick.arranged(results[output].to(pick.indices.device))
            while not (rows := pick.acceptable(theirs, self._spreads.get(decision))).all():
                is_settled = self.witnesses >= 2 and decision not in self._spreads  # the scores are exact
                if is_settled or not piece.hear_another():
                    break
            wanted = pick.as_returned(theirs.where(rows, pick.indices))
            # Even the same picks must be imposed on the witnesses, in which rounding or ties may make others.
            imposed = {**self.imposed, decision: wanted}
            if wanted.flatten().equal(piece.native.flatten().to(wanted)) and wanted.flatten().equal(
                piece.exact.flatten().to(wanted)
            ):
                self.trace.tape.imposed = imposed
                if self.witnesses:
                    self._ask(self.source)
            else:
                self._begin(trace_of(self._compute, imposed))
        self._followed = {output: results[output] for output in self._returns.values() if output in results}

    def is_following(self, results: Results) -> bool:
        """Whether `follow` would change nothing."""
        returned = [output for output in self._returns.values() if output in results]
        return all(output in self._followed and self._followed[output].equal(results[output]) for output in returned)

    @judging()
    def torch_overflows(self) -> bool:
        """Whether torch, in the tested dtype, loses a result that this dtype can hold."""
        spoiled = [output for output, x in self.native.items() if x.is_floating_point() and not is_finite(x)]
        return any(
            bool((~piece.native.isfinite() & (piece.exact.abs() <= torch.finfo(piece.native.dtype).max)).any())
            for output in spoiled
            for piece in self.pieces(output)
        )

    def depends_on_open_ties(self, piece: Piece) -> bool:
        """Whether it changes with the way that ties fall in a pick which no result gives away."""
        if not any(pick.ties_are_open and each not in self.imposed for each, pick in self.exact.picks.items()):
            return False
        first, last = (self.source.exact(turn) for turn in (1, 2))
        if first is None or last is None:
            return True
        return not torch.allclose(piece.within(first), piece.within(last), 1e-12, 0, True)

    def with_inputs(self, change: Convert) -> "Envelope":
        other = object.__new__(Envelope)
        vars(other).update(vars(self))
        other._ask(self.source.with_inputs(change))
        return other


def _is_as_far(witness: torch.Tensor, native: torch.Tensor, exact: torch.Tensor) -> bool:
    ours, theirs = ((each.double() - exact).abs_().nan_to_num_(0, 0).max() for each in (witness, native))
    return bool(0 < theirs <= 2 * ours)


def is_finite(tensor: torch.Tensor) -> bool:
    """With no copy of it."""
    return not tensor.numel() or all(bool(end.isfinite()) for end in comparable_form(tensor).aminmax())


def _shifts_left(name: str, args: tuple[object, ...]) -> bool:
    return "lshift" in name or "left_shift" in name or (name == "mul" and args[1] == 16)
