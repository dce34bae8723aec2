"""random: a kernel that draws in its own way keeps to the reference's support and distribution."""

from collections import Counter
from collections.abc import Iterator

import torch

from verify.checks.trial import Trial
from verify.checks.values import within_envelope
from verify.model.failure import Failure
from verify.model.outcome import Seen
from verify.model.outputs import Output
from verify.model.plan import Extra, Haste
from verify.model.symptoms import Symptom
from verify.oracle import two_samples
from verify.oracle.categorical import Categorical
from verify.oracle.compare import comparable, compare
from verify.oracle.envelope import Results
from verify.oracle.formats import accumulator, comparable_form, roundoff, same_bits
from verify.oracle.two_samples import PILOTS, Statistics
from verify.problem.callee import arguments_of

_ENOUGH_TOKENS, _MOST_CALLS = 2048, 128
_MOST_SECONDS = 10.0  # nominal, of the calls that a test makes of a kernel which looks right
_SEEDS_TO_BE_SURE = 64
_FORMATS_DISTANCE = 0.2  # in total variation, that FlashInfer-Bench allows a sampler with another support
_OF_HALF_TYPES, _OF_ACCUMULATORS = 8, 2048  # roundings by which an element of a random result may be off


def draws_alike(trial: Trial) -> bool:
    """Whether the kernel has drawn what the reference drew under the same seed."""
    return compare(trial.envelope, trial.first.outputs, haste=Haste.SOME).mismatch is None


def _kernel(trial: Trial, turn: int) -> Results:
    results = trial.prepare(sanitize=False).forward(seed=turn)
    run = trial.runs.pop()
    trial.first.observation.partial |= run.observation.partial
    return comparable(trial.envelope, results)


def always_draws_alike(trial: Trial) -> bool:
    """One match may be luck. So many are not, if the reference gives its commonest result in few of them."""
    seen = Counter[bytes]()
    for turn in range(1, _SEEDS_TO_BE_SURE + 1):
        reference = trial.problem.run_reference(trial.experiment, trial.values, turn)
        if compare(reference.envelope, _kernel(trial, turn), haste=Haste.SOME).mismatch:
            return False
        coarse = (
            two_samples.some_of(result).bfloat16().double().round(decimals=3) for result in reference.native.values()
        )
        seen[torch.cat(list(coarse)).cpu().numpy().tobytes()] += 1
    return max(seen.values()) <= _SEEDS_TO_BE_SURE // 4


def _affordable_calls(trial: Trial) -> int:
    """Beyond the first. Only some cases get any."""
    if not (Extra.REPEAT in trial.plan or trial.plan.stated):
        return 0
    return min(int(_MOST_SECONDS / max(trial.first.observation.cost, 1e-9)), _MOST_CALLS)


def _allowed_by_the_format(trial: Trial, tokens: torch.Tensor) -> torch.Tensor:
    if trial.problem.support is None:
        return torch.zeros_like(tokens, dtype=torch.bool)
    allowed = trial.problem.support(*arguments_of(trial.first.slots, trial.values)[0]).to(tokens.device)
    if len(allowed) != len(tokens):
        return torch.zeros_like(tokens, dtype=torch.bool)
    inside = (tokens >= 0) & (tokens < allowed.shape[1])
    return allowed.gather(1, tokens.where(inside, 0)) & inside


def _samples_fairly(trial: Trial, output: Output, categorical: Categorical) -> Iterator[Failure]:
    first = trial.first.outputs[output]
    calls = min(_affordable_calls(trial), _ENOUGH_TOKENS // first.numel())
    results = [first, *(_kernel(trial, turn)[output] for turn in range(1, calls + 1))]
    tokens = torch.stack([result.flatten().long() for result in results], 1).to(categorical.chances.device)
    if trial.is_partial:
        return
    never = categorical.impossible(tokens)
    forgiven = never & _allowed_by_the_format(trial, tokens)
    if (never := never & ~forgiven).any():
        place, call = never.nonzero()[0].tolist()
        yield Failure(
            Symptom.OUTSIDE_THE_SUPPORT, tensor=output, got=int(tokens[place, call]), count=place, by_chance=True
        )
    elif tilt := categorical.tilt(tokens):
        mass, share, count = tilt
        if not forgiven.any() or abs(share - mass) > _FORMATS_DISTANCE:
            yield Failure(Symptom.UNFAIR_SAMPLES, tensor=output, got=share, expected=mass, count=count, by_chance=True)


def _scores_for(trial: Trial, result: torch.Tensor) -> list[torch.Tensor]:
    """The inputs with a row for each of these indices."""
    if result.is_floating_point() or two_samples.some_of(result).numel() < result.numel():
        return []
    floats = (x for x in trial.values.values() if torch.is_tensor(x) and x.is_floating_point() and x.ndim)
    return [
        comparable_form(x).reshape(result.numel(), -1) for x in floats if x.numel() == result.numel() * x.shape[-1] > 0
    ]


def _is_distributed_alike(trial: Trial, outputs: list[Output]) -> Iterator[Failure]:
    turns = iter(range(1, 2**31))
    dtype, firsts = trial.envelope.dtype, comparable(trial.envelope, trial.first.outputs)
    share = max(_OF_HALF_TYPES * roundoff(dtype), _OF_ACCUMULATORS * roundoff(accumulator(dtype)))
    share = max(share, 2.0**-7 * trial.envelope.precision.tf32, trial.envelope.precision.rtol or 0)

    def of_the_reference(count: int) -> list[Results]:
        return [_some(trial.reference.forward(turn=next(turns)), outputs) for _ in range(count)]

    def of_the_kernel(count: int) -> list[Results]:
        return [_some(_kernel(trial, next(turns)), outputs) for _ in range(count)]

    def statistics(output: Output, ours: list[Results]) -> Statistics:
        wanted, drawn = ([each[output] for each in side] for side in (pilots, ours))
        return Statistics(wanted, drawn, share, _scores_for(trial, firsts[output]))

    pilots, theirs, first = of_the_reference(PILOTS), of_the_reference(PILOTS), _some(firsts, outputs)
    glances = {output: statistics(output, pilots) for output in outputs}
    is_odd = any(two_samples.is_odd(at.of(first[x]), [at.of(each[x]) for each in theirs]) for x, at in glances.items())
    if not is_odd and _affordable_calls(trial) < PILOTS + two_samples.OF_THE_KERNEL:
        return
    own_pilots = of_the_kernel(PILOTS)
    ours, theirs = of_the_kernel(two_samples.OF_THE_KERNEL), of_the_reference(two_samples.OF_THE_REFERENCE)
    if trial.is_partial:
        return
    for output in outputs:
        measure = statistics(output, own_pilots).of
        if apart := two_samples.told_apart(*([measure(each[output]) for each in side] for side in (ours, theirs))):
            name, is_above = apart
            yield Failure(
                Symptom.OTHER_DISTRIBUTION, name, tensor=output, got=is_above, count=len(ours), by_chance=True
            )
            return


def _some(results: Results, outputs: list[Output]) -> Results:
    dtypes = {x: torch.float64 if results[x].is_floating_point() else torch.int64 for x in outputs}
    return {output: two_samples.some_of(results[output]).to(dtypes[output]) for output in outputs}


def has_the_distribution(trial: Trial) -> Iterator[Seen]:
    """Results that no draw bears on are judged as any others."""
    reference, envelope = trial.reference, trial.envelope
    got, others = comparable(envelope, trial.first.outputs), [reference.forward(turn=turn) for turn in (-1, -2)]
    drawn = envelope.trace.drawn_outputs
    drawn = {
        x for x, native in envelope.native.items() if x in drawn or not all(same_bits(native, y[x]) for y in others)
    }
    yield from within_envelope(trial, envelope, {x: got[x] for x in got if x not in drawn}, backward=False)
    unknown = []
    for output in (output for output in got if output in drawn and got[output].numel()):
        if categorical := Categorical.of(reference.forward, envelope.trace, output, envelope.dtype):
            yield from _samples_fairly(trial, output, categorical)
        else:
            unknown.append(output)
    if unknown:
        yield from _is_distributed_alike(trial, unknown)
    trial.mark_judged(got)
