"""From what the checks saw to an outcome, which keeps the failures that are causes rather than consequences."""

import zlib
from collections.abc import Collection, Iterable
from dataclasses import replace

from verify.checks.memory import margins_untouched
from verify.checks.trial import Trial
from verify.model.failure import Failure, Key
from verify.model.outcome import Launch, Outcome, Readings, Status
from verify.model.paths import Path, Paths
from verify.model.regimes import NORMAL
from verify.model.remarks import PARTIAL_LAUNCH, Gap, Reason, Remark, gap, quoted, remark
from verify.model.symptoms import Check
from verify.modes.constants import in_python
from verify.modes.device import current_device
from verify.modes.observation import Observation, own_languages, source_constants
from verify.oracle.formats import bits

_MOST_LAUNCHES = 64
_DIGESTED = 1024  # elements of each tensor


def _seen_by_the_device(trial: Trial) -> list[Failure]:
    first_of_each: dict[Check, Failure] = {}
    for failure in trial.seen_by_the_device:
        first_of_each.setdefault(failure.check, failure)
    if Check.MEMORY in first_of_each:  # stray accesses land on each other too
        first_of_each.pop(Check.RACES, None)
    return list(first_of_each.values())


def root_failures(failures: Iterable[Failure], skip: Collection[Check]) -> tuple[Failure, ...]:
    """A stray access, a race or a failed launch explains the wrong numbers that follow from it."""
    by_key: dict[Key, Failure] = {}
    for failure in failures:
        # Whether wrong numbers fall under values or special-values is known only once they are shrunk.
        if failure.check is Check.VALUES or failure.check not in skip:
            by_key.setdefault(failure.key, failure)
    distinct = tuple(by_key.values())
    root = next((each for each in distinct if each.check in (Check.LAUNCH, Check.MEMORY, Check.RACES)), None)
    if root is None:
        return distinct
    apart = [each for each in distinct if each.check in (Check.METADATA, Check.STREAMS) or each.is_independent]
    effect = next((each for each in distinct if each.is_wrong_number and not each.is_independent), None)
    return (replace(root, effect=root.effect or effect), *apart)


def launches_of(observation: Observation) -> tuple[Launch, ...]:
    """The first few, and one of every further kernel."""
    distinct = list(dict.fromkeys(observation.launches))
    return (*distinct[:_MOST_LAUNCHES], *{launch.kernel: launch for launch in distinct[_MOST_LAUNCHES:]}.values())


def _digest(trial: Trial) -> int:
    """Of all that the kernel can tell about its inputs, short of the last of their elements."""
    case = trial.case
    recipe = replace(case.with_tensors(regime=NORMAL), seed=0, untied=False, after=())
    heads = (trial.values[arg.name].reshape(-1)[:_DIGESTED].cpu() for arg in case.tensors)
    return zlib.crc32(b"".join([repr(recipe).encode(), *(bits(head).numpy().tobytes() for head in heads)]))


def _constants(trial: Trial) -> frozenset[int]:
    """The process may have loaded the CUDA source for another kernel. On a GPU there is no telling."""
    seen = [run.observation for run in trial.runs]
    may_be_cuda = not current_device().is_emulated or any(x.backend == "cuda" for each in seen for x in each.launches)
    in_cuda = source_constants if may_be_cuda else ()
    return in_python(trial.candidate.kernel.function).union(in_cuda, *(each.constants for each in seen))


def _branches(trial: Trial) -> tuple[tuple[Path, bool], ...]:
    """With no kernel's name, since kernels share helpers."""
    branches = Paths()
    for seen in (run.observation.paths for run in trial.runs):
        branches.add((path._replace(kernel=""), taken) for path, taken in seen.items() if path.way.is_a_branch)
    return tuple(branches.items())


def _readings(trial: Trial, fatal: bool) -> Readings:
    return replace(
        trial.readings,
        own_kernel=any(run.launched_its_own for run in trial.runs),
        can_be_emulated=bool(own_languages),
        skipped_compiled_code=any(run.observation.skipped_compiled_code for run in trial.runs),
        constants=_constants(trial),
        branches=_branches(trial),
        digest=None if fatal else _digest(trial),
    )


def summed_up(trial: Trial, ending: Outcome) -> Outcome:
    """`ending` is how the checks ended: by running out, or by an exception."""
    fatal = ending.fatal or trial.fatal
    failures = [*_seen_by_the_device(trial), *(() if fatal else margins_untouched(trial)), *trial.failures]
    if ending.status is Status.RAN:
        failures += ending.failures
    roots = root_failures(failures, trial.options.skip)
    if ending.status is Status.REFUSED and not roots:
        return ending
    if ending.failures and not roots:  # an end that the user has asked to skip
        return Outcome(Status.UNCHECKED, why=remark(Reason.QUOTED, ending.failures[0]), fatal=fatal)
    observations = [run.observation for run in trial.runs]
    status, why, gaps = Status.RAN if roots else ending.status, ending.why, list(ending.gaps)
    if trial.is_partial:
        gaps.append(PARTIAL_LAUNCH)
        why = why or PARTIAL_LAUNCH.remark
    if observations[0].partial and not roots:
        status = Status.UNCHECKED
    gaps += [each for observation in observations for each in observation.gaps]
    if (readings := _readings(trial, fatal)).skipped_compiled_code:
        gaps.append(Gap(Check.VALUES, remark(Reason.COMPILED_CODE_SKIPPED)))
    gaps += [gap(Check.VALUES, Reason.WEIGHT_NOT_VARIED, name) for name in sorted(trial.candidate.copied_weights)]
    notes = [quoted(note) for observation in observations for note in observation.notes]
    return Outcome(
        status,
        roots,
        why,
        (*gaps, *(seen for seen in trial.seen if isinstance(seen, Gap))),
        (*notes, *(seen for seen in trial.seen if isinstance(seen, Remark))),
        readings,
        launches_of(observations[0]),
        sum(observation.cost for observation in observations),
        fatal,
        trial.case if trial.problem.inputs.signature.is_built else None,
        ending.not_emulated,
    )
