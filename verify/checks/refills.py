"""state: call after call on one set of tensors, refilled in place as a benchmark's loop would, each result is right."""

import contextlib
import copy
import enum
import functools
import itertools
import math
import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.linalg import vector_norm

from verify.checks import provenance, users_comparison
from verify.checks.call_clock import AS_IN_USE, TIMED_CALLS, WARM_UPS, CallClock, profiled, wait_for_the_full_clock
from verify.checks.needs import needs, no_failure
from verify.checks.random import coin_of
from verify.checks.run import Run
from verify.checks.trial import Trial
from verify.errors import raise_if_out_of_memory
from verify.inputs.signs import is_continuous, is_symmetric
from verify.model.failure import Failure, Rule
from verify.model.outcome import REFILLED_CALLS, Seen
from verify.model.outputs import Output
from verify.model.plan import Extra, Question
from verify.model.regimes import FRESH, GIVEN, SIGNED
from verify.model.remarks import Reason, gap
from verify.model.symptoms import Check
from verify.modes.device import current_device, device_name
from verify.modes.exceptions import is_driver_error
from verify.modes.turns import alone
from verify.oracle.compare import compare, unlike
from verify.oracle.envelope import Results
from verify.oracle.formats import accumulator, comparable_form, same_bits
from verify.problem.bounds import WAITING_BYTES
from verify.problem.reference import Reference
from verify.torch_private import tree_map

WRONG_WHEN_REFILLED = Rule(
    Check.STATE,
    "earlier-calls",
    "called again and again on the same tensors, refilled in place, it goes wrong",
    "something that it keeps between calls, such as a result or a count, or else the values of that one call.",
)
REMEMBERS = Rule(
    Check.STATE,
    "remembered",
    "handed the values of the call before, it launches nothing and returns what it has kept",
    "a cache of results, keyed on the inputs' contents.",
)
STILL_WRITING = Rule(
    Check.STREAMS,
    "unfinished",
    "its result was still being written after the caller's stream had passed the call",
    "work on another stream or thread, for which the caller's stream does not wait.",
)

_SPARE_TURNS = 10  # for values that the reference rejects
_FIRST_TIMED = 100  # turn
_TINY = 1e-15  # a difference whose square float32 may lose
_AT_ONCE = 2**28  # elements
_WORST_MARGIN, _NORM_MARGIN = 2.0, 1.25


class _Change(enum.Enum):
    """What is new since the call before. A cache that looks at a part of the inputs misses the smaller ones."""

    EVERYTHING = enum.auto()
    NOTHING = enum.auto()
    ONE_ARGUMENT = enum.auto()
    ONE_ROW = enum.auto()


_CHANGES = (_Change.EVERYTHING, _Change.NOTHING, _Change.EVERYTHING, _Change.ONE_ARGUMENT, _Change.ONE_ROW)


def _next_values(trial: Trial, before: Mapping[str, Any], change: _Change, turn: int, seed: int) -> Mapping[str, Any]:
    if change is _Change.NOTHING:
        return before
    inputs, case = trial.problem.inputs, trial.case
    recipe = case.reseeded(seed).with_args(lambda arg: arg.regime == GIVEN, regime=FRESH)
    arguments = {slot.name for slot in inputs.slots(case) if slot.key is not None}
    weights = {name: value for name, value in before.items() if name not in arguments}
    fresh = inputs.values(recipe if inputs.build else inputs.signature.resolve(recipe), device_name(), kept=weights)
    names = [arg.name for arg in case.tensors if arg.name in arguments and fresh[arg.name].shape == arg.shape]
    are_built_together = inputs.build is not None or bool(inputs.signature.workloads)
    if are_built_together:
        return fresh if all(fresh[arg.name].shape == arg.shape for arg in case.tensors) else before
    free = [name for name in names if is_continuous(before[name])] if change is not _Change.EVERYTHING else []
    if not free or any(arg.same_as for arg in case.tensors):
        return {**before, **{name: fresh[name] for name in names}}
    name = free[turn // len(_CHANGES) % len(free)]
    if change is _Change.ONE_ROW and before[name].ndim and not is_symmetric(before[name]):
        mixed, row = before[name].clone(), (case.seed + turn * 7919) % len(before[name])
        mixed[row] = fresh[name][row]
        return {**before, name: mixed}
    return {**before, name: fresh[name]}


def _distance(got: torch.Tensor, native: torch.Tensor) -> tuple[float, float]:
    """The largest difference, and the norm of them all. Infinite if either side has a NaN."""
    worst = norm = 0.0
    if got.shape != native.shape or not got.is_floating_point():
        return (0.0, 0.0) if same_bits(got, native) else (math.inf, math.inf)
    for ours, theirs in zip(got.flatten().split(_AT_ONCE), native.flatten().split(_AT_ONCE), strict=True):
        difference = comparable_form(ours) - comparable_form(theirs)
        if not len(difference):
            continue
        wide = accumulator(difference.dtype)
        largest, length = torch.stack([vector_norm(difference, x, dtype=wide) for x in (math.inf, 2)]).tolist()
        if not math.isfinite(largest):
            return math.inf, math.inf
        if largest and not _TINY < largest < 1 / _TINY:
            length = float(vector_norm(difference, dtype=torch.float64))
        worst, norm = max(worst, largest), math.hypot(norm, length)
    return worst, norm


@dataclass
class _Precedent:
    """How far from torch's own the results lay that the oracle has accepted. As near a one spares it a dear case."""

    distances: dict[Output, tuple[float, float]] = field(default_factory=dict)

    def add(self, results: Results, native: Results) -> None:
        for output in results.keys() & native.keys():
            worst, norm = _distance(results[output], native[output])
            known = self.distances.get(output, (0.0, 0.0))
            if math.isfinite(norm):
                self.distances[output] = max(worst, known[0]), max(norm, known[1])

    def covers(self, results: Results, native: Results) -> bool:
        for output in results.keys() & native.keys():
            (worst, norm), known = _distance(results[output], native[output]), self.distances.get(output, (0.0, 0.0))
            if worst > _WORST_MARGIN * known[0] or norm > _NORM_MARGIN * known[1]:
                return False
        return True


class _Unjudged(Exception):
    """These values can say nothing of the kernel."""


class _Judge:
    """It runs the reference only after the kernel, which could otherwise find the right result in freed memory."""

    def __init__(self, trial: Trial) -> None:
        """Before any further run, which shares a module's buffers with the first."""
        self.trial, self.precedent = trial, _Precedent()
        device = current_device()
        self.is_dear = trial.problem.inputs.signature.weight(trial.case) > device.cheap_up_to
        self.is_blind = trial.reference.is_random and not trial.follows_the_draws and trial.problem.compare is None
        if self.is_dear and not trial.reference.is_random:
            self.precedent.add(trial.first.outputs, trial.reference.native)

    def _reference(self, values: Mapping[str, Any], turn: int, question: Question = Question.WHETHER) -> Reference:
        trial = self.trial
        try:
            reference = trial.problem.run_reference(trial.experiment.planned(question=question), values, turn)
        except Exception as error:
            raise_if_out_of_memory(error)
            if is_driver_error(error):
                raise
            raise _Unjudged from None
        return reference

    def _with_sense(self, reference: Reference) -> Reference:
        if any(arg.regime == SIGNED for arg in self.trial.case.tensors) and not reference.is_finite:
            raise _Unjudged
        return reference

    def _by_the_user(self, run: Run, reference: Reference) -> Failure | None:
        later = Trial(self.trial.candidate, self.trial.experiment, reference, self.trial.haste)
        later.first = run
        error = users_comparison.objection(later, run.result)
        return None if error is None else WRONG_WHEN_REFILLED.broken(quote=users_comparison.failure_of(error).quote)

    def _by_the_oracle(self, run: Run, reference: Reference) -> Failure | None:
        results = run.outputs
        if self.trial.reference.draws is not None and (coin := coin_of(reference)):
            reference.draws = coin.draws_behind(results[coin.output])
        if reference.envelope.is_open or reference.envelope.torch_overflows():
            raise _Unjudged
        comparison = compare(reference.envelope, results)
        if comparison.is_open:
            raise _Unjudged
        if comparison.mismatch:
            return WRONG_WHEN_REFILLED.broken(mismatch=comparison.mismatch)
        if self.is_dear:
            self.precedent.add(results, reference.native)
        return None

    def failure(self, run: Run, values: Mapping[str, Any], turn: int) -> Failure | None:
        """Of the run's latest call. Raises _Unjudged."""
        if self.trial.problem.compare is not None:
            return self._by_the_user(run, self._with_sense(self._reference(values, turn, Question.ACCESSES)))
        is_quick = self.is_blind or (self.is_dear and self.trial.reference.draws is None)
        reference = self._reference(values, turn, Question.ACCESSES if is_quick else Question.WHETHER)
        if unlike_it := next(unlike(run.live, reference.native), None):
            return unlike_it
        if self.is_blind or (is_quick and self.precedent.covers(run.outputs, reference.native)):
            return None
        return self._by_the_oracle(run, self._with_sense(self._reference(values, turn) if is_quick else reference))


def unwritten_weights(run: Run) -> list[str]:
    return [slot.name for slot in run.slots if slot.key is None and not slot.is_written]


@dataclass(frozen=True)
class _TimedCall:
    turn: int
    seconds: float
    values: Mapping[str, Any]
    run: Run  # as the call left it


def _as_it_stands(run: Run, with_its_result: bool) -> Run:
    kept = copy.copy(run)
    kept.live = {output: value.detach().clone() for output, value in run.live.items()}
    kept.outputs = {output: value.to_dense() for output, value in kept.live.items()}
    kept.result = tree_map(lambda x: x.clone() if torch.is_tensor(x) else x, run.result) if with_its_result else None
    return kept


class _Calls:
    """Those on one set of tensors."""

    def __init__(self, trial: Trial) -> None:
        self.trial, self.judge, self.values = trial, _Judge(trial), trial.values
        if Extra.TIMED in trial.plan:
            trial.runs.append(Run(trial.candidate, trial.experiment, trial.values, AS_IN_USE))
        else:
            trial.prepare(sanitize=False)
        self.run = trial.runs[-1]
        self.run.case = replace(self.run.case, no_grad=True)  # as the benchmarks call it
        self.clock, self.seconds = CallClock(self.run), list[float]()  # of the timed calls that were judged

    def refilled(self, wanted: int) -> Failure | None:
        trial, run, launched = self.trial, self.run, list[tuple[_Change, bool]]()
        for turn, change in zip(range(1, wanted + _SPARE_TURNS), itertools.cycle(_CHANGES)):
            self.values = _next_values(trial, self.values, change, turn, seed=turn << 16)
            run.refill(self.values, unwritten_weights(run))
            launches = len(run.observation.launches)
            run.forward(seed=turn)
            launched.append((change, len(run.observation.launches) > launches))
            if trial.is_partial or run.failures:
                break
            try:
                failure = self.judge.failure(run, self.values, turn)
            except _Unjudged:
                continue
            if launched[-3:] == [(_Change.EVERYTHING, True), (_Change.NOTHING, False), (_Change.EVERYTHING, True)]:
                failure = failure or REMEMBERS.broken()
            if failure:
                return failure
            trial.readings.refilled_calls += 1
            if trial.readings.refilled_calls == wanted:
                break
        return None

    def _time(self, turn: int) -> Failure | None:
        run = self.run
        # With values that follow from the seed, all the work could be done during the warm-up.
        self.values = _next_values(self.trial, self.values, _Change.EVERYTHING, turn, seed=secrets.randbelow(2**30))
        refill = functools.partial(run.write, run.with_weights(self.values), unwritten_weights(run))
        unfinished = self.clock.call(refill, seed=turn)
        return STILL_WRITING.broken(tensor=unfinished) if unfinished else None

    def _first_wrong(self, calls: Iterable[_TimedCall]) -> Failure | None:
        for call in calls:
            with contextlib.suppress(_Unjudged):
                if failure := self.judge.failure(call.run, call.values, call.turn):
                    return failure
                self.seconds.append(call.seconds)
                self.trial.readings.refilled_calls += 1
        return None

    def _have_room_to_wait(self) -> bool:
        """Whether all calls can be judged after the timing. The room is taken now, or each call would allocate."""
        tensors = [*filter(torch.is_tensor, self.values.values()), *self.trial.first.outputs.values()]
        size = (WARM_UPS + TIMED_CALLS) * sum(tensor.nbytes for tensor in tensors)
        if size <= WAITING_BYTES:
            torch.empty(size, dtype=torch.uint8, device=device_name())
        return size <= WAITING_BYTES

    def timed(self) -> Failure | None:
        turns, wanted = iter(range(_FIRST_TIMED, _FIRST_TIMED + TIMED_CALLS + _SPARE_TURNS)), WARM_UPS + TIMED_CALLS
        may_wait, has_own_comparison = self._have_room_to_wait(), self.trial.problem.compare is not None
        while batch := list(itertools.islice(turns, wanted - len(self.seconds))):
            waiting = []
            with contextlib.ExitStack() as ending, alone():
                wait_for_the_full_clock()
                for turn in batch:
                    if failure := self._time(turn):
                        return failure
                    call = _TimedCall(turn, self.clock.seconds[-1], self.values, self.run)
                    if may_wait:
                        waiting.append(replace(call, run=_as_it_stands(self.run, has_own_comparison)))
                    elif failure := self._first_wrong([call]):
                        return failure
                kernel_times = profiled(self.run, ending)
            if failure := self._first_wrong(waiting):
                return failure
        if len(self.seconds) == wanted:
            readings = self.trial.readings
            readings.call_seconds, readings.kernel_times = tuple(self.seconds[WARM_UPS:]), kernel_times()
        return None


def _first_failure(trial: Trial, calls: _Calls) -> Failure | None:
    if Extra.TIMED not in trial.plan:
        return calls.refilled(REFILLED_CALLS)
    if Extra.REFILLS not in trial.plan:
        return calls.timed()
    failure = calls.refilled(untimed := REFILLED_CALLS - TIMED_CALLS)
    return calls.timed() if trial.readings.refilled_calls == untimed else failure


@needs(lambda trial: trial.plan.is_refilled, no_failure)
def every_call_is_right(trial: Trial) -> Iterator[Seen]:
    calls = _Calls(trial)
    if calls.judge.is_blind:
        yield gap(Check.STATE, Reason.REFILLED_AT_RANDOM)
    if failure := _first_failure(trial, calls):
        yield failure
        return
    must_be_its_own = trial.candidate.is_solution and not trial.options.allow_torch
    if must_be_its_own and trial.readings.refilled_calls >= REFILLED_CALLS:  # it may have handed over to torch by now
        later = Trial(trial.candidate, trial.experiment, trial.reference, trial.haste)
        trial.readings.own_stores = provenance.reaches_the_result(later)
