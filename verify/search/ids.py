"""A fault's id: its check, what it needs and where it shows. No seed, size or line number enters it."""

from collections.abc import Collection, Iterator, Sequence

from verify.inputs.kinds import floats
from verify.model import factors
from verify.model.factors import Factor, Need
from verify.model.failure import Failure, Held
from verify.model.fault import Fault
from verify.model.regimes import Trait
from verify.model.symptoms import STRAY_READS, Check, Symptom
from verify.modes.device import Mode
from verify.search.identity import drops_a_nan, is_a_slight_error
from verify.search.labels import check_of, leading_failure

# An id names one need: the first of these that the fault has. Lesser ones come and go with the case.
NEED_WORDS = {
    Need.EMPTY: "empty",
    Need.PAST_32_BITS: "offsets",
    Need.EMPTY_SEGMENT: "empty-segment",
    Need.GRAPH: "graph",
    Need.SIDE_STREAM: "side-stream",
    Need.STRIDES: "strides",
    Need.UPSTREAM_STRIDES: "upstream-strides",
    Need.ALIGNMENT: "alignment",
    Need.ALIASING: "aliasing",
    Need.NON_FINITE_VALUES: "nan",
    Need.MASKS: "masks",
    Need.UNREAD_VALUES: "unread-values",
    Need.TIES: "ties",
    Need.EXTRA_INDICES: "extra-indices",
    Need.INITIAL_WEIGHTS: "initial-weights",
    Need.OTHER_WEIGHTS: "weights",
    Need.TF32: "tf32",
    Need.OPTION: "option",
    Need.GRAD_MODE: "grad-mode",
    Need.REPEATED_CALLS: "repeated-calls",
    Need.TAIL: "tail",
    Need.ONE_BLOCK: "tail",
    Need.FINITE_VALUES: "some-values",
    Need.SMALL: "small",
    Need.LARGE: "large",
    Need.LENGTHS: "lengths",
    Need.RANK: "rank",
    Need.UNEQUAL_AXES: "unequal-axes",
    Need.DTYPE: "dtype",
}
VALUE_WORDS = {Trait.ONE_SIGN: "sign", Trait.EXTREME: "extreme", Trait.TIED: "zeros"}
# These symptoms say more than whatever they need.
SYMPTOM_WORDS = {
    Symptom.BIAS: "bias",
    Symptom.DEPENDS_ON_THE_BATCH: "batch-invariant",
    Symptom.OTHER_BITS: "deterministic",
    Symptom.STRUCTURE: "structure",
    Symptom.SHAPE: "shape",
    Symptom.DTYPE: "dtype",
    Symptom.DEVICE: "device",
    Symptom.SPARSE: "sparse",
    Symptom.SECOND_BACKWARD: "second-backward",
    Symptom.GRADCHECK: "gradcheck",
    Symptom.OVERWRITTEN: "overwritten",
    Symptom.HANG: "hang",
    Symptom.VAST_ALLOCATION: "allocation",
    Symptom.WRONG_STREAM: "default",
    Symptom.WRONG_ON_A_SIDE_STREAM: "default",
    Symptom.WRONG_IN_A_GRAPH: "default",
    Symptom.WRONG_ON_A_SECOND_DEVICE: "device",
    Symptom.FIRST_CALL: "first-call",
    Symptom.LATER_CALLS: "earlier-calls",
    Symptom.AFTER_OTHER_CALLS: "earlier-calls",
    Symptom.STALE_RESULT: "earlier-calls",
    Symptom.PREVIOUS_RESULT: "earlier-calls",
    Symptom.SHARED_RESULT: "shared-result",
    Symptom.BAD_CONFIG: "config",
    Symptom.KEEP_RATE: "distribution",
    Symptom.OUTSIDE_THE_SUPPORT: "support",
    Symptom.UNFAIR_SAMPLES: "distribution",
    Symptom.OTHER_DISTRIBUTION: "distribution",
    Symptom.DEPENDENT_POSITIONS: "distribution",
    Symptom.DEPENDENT_CALLS: "repeats",
    Symptom.DEPENDENT_SEEDS: "repeats",
    Symptom.SEED_IGNORED: "seed",
    Symptom.SEED_OVERWRITTEN: "seed",
}
UNEXPLAINED = "unexplained"  # of a fault that has been seen, and not yet shrunk
GENERAL = "general"  # of a fault that needs no particular sort of input
_BACKWARD = "backward"
_NUMBERS = (Check.VALUES, Check.GRADIENTS)
_ACCESSES = (Check.MEMORY, Check.RACES)


def leading_factor(fault: Fault) -> Factor | None:
    order = list(NEED_WORDS)

    def rank(factor: Factor) -> float:
        # Values that only an edge case has outrank a tail. A sign merely lets one show.
        is_edge = isinstance(factor, factors.Values) and factor.regime.trait in (Trait.EXTREME, Trait.TIED)
        return order.index(Need.TIES) + 0.5 if is_edge else order.index(factor.need)

    def is_telling(factor: Factor) -> bool:
        """One element is often right by the way, and whether a small error shows in every draw is luck."""
        return not isinstance(factor, factors.RareValues) and not (
            isinstance(factor, factors.Threshold) and factor.size == 2
        )

    return min(filter(is_telling, fault.cause.factors), key=rank, default=None)


def _need_words(factor: Factor, fault: Fault) -> list[str]:
    word = NEED_WORDS[factor.need]
    match factor:
        case factors.Dtypes(failing):
            return [word, "+".join(failing)]
        case factors.Option(argument):
            return [word, argument]
        case factors.Values() if drops_a_nan(fault.failure) and not factor.regime.is_finite:
            word = NEED_WORDS[Need.NON_FINITE_VALUES]
        case factors.Values(regime) | factors.UpstreamValues(regime):
            word = "inf" if regime == floats.INF else VALUE_WORDS.get(regime.trait, word)
    return [word, "+".join(fault.arguments)] if fault.arguments else [word]


def _words(fault: Fault) -> list[str]:
    failure = leading_failure(fault)
    if not fault.refined:
        return [UNEXPLAINED]
    if fault.refusal:
        return ["refused"]
    if failure.rule:
        return [failure.rule.name]
    if failure.symptom is Symptom.OVERWRITTEN and isinstance(held := failure.tensor, Held):
        return [SYMPTOM_WORDS[failure.symptom], held.argument or "upstream"]
    if failure.symptom in SYMPTOM_WORDS:
        return [SYMPTOM_WORDS[failure.symptom]]
    if factor := leading_factor(fault):
        return _need_words(factor, fault)
    return ["compile" if failure.symptom in (Symptom.COMPILE_ERROR, Symptom.FAILED_LOAD) else GENERAL]


def _symptom_word(failure: Failure) -> str:
    """For two faults that need the same."""
    if failure.symptom in (*STRAY_READS, Symptom.STRAY_WRITE):
        return "write" if failure.symptom is Symptom.STRAY_WRITE else "read"
    return (failure.error_type or failure.symptom.value).lower().replace(" ", "-")


def plain_id(fault: Fault) -> str:
    check = check_of(fault)
    in_backward = fault.failure.backward and check is not Check.GRADIENTS
    return ":".join([check.value, *_words(fault), *([_BACKWARD] if in_backward else [])])


def ids_of(faults: Sequence[Fault]) -> list[str]:
    """Of faults that would share an id, the first keeps it. The others get their symptom as well, and then a number."""
    ids: list[str] = []
    for fault in faults:
        plain = plain_id(fault)
        longer = f"{plain}:{_symptom_word(leading_failure(fault))}"
        numbered = (f"{longer}:{number}" for number in range(2, len(faults) + 2))
        ids.append(next(each for each in (plain, longer, *numbered) if each not in ids))
    return ids


def _in_the_other_mode(fault: Fault, own: str, mode: Mode) -> Iterator[str]:
    """The ids that this fault may have there. An emulator sees the access, where a GPU shows what comes of it."""
    check, failure = check_of(fault), fault.failure
    rest = own.partition(":")[2].removesuffix(f":{_BACKWARD}")
    others: tuple[Check, ...] = ()
    if check in _ACCESSES and (failure.effect or failure.mismatch or failure.from_the_driver):
        others = (*_ACCESSES, Check.GRADIENTS if failure.backward else Check.VALUES)
    elif check in _NUMBERS and (mode == "gpu" or failure.check in _ACCESSES):
        others = _ACCESSES
    elif check is Check.LAUNCH or (check is Check.CRASH and mode == "gpu"):  # a wrapper may abort on a failed launch
        others = (Check.LAUNCH, Check.CRASH)
    for other in others:
        yield f"{other}:{rest}:{_BACKWARD}" if failure.backward and other is not Check.GRADIENTS else f"{other}:{rest}"


def _covers(listed: str, own: str) -> bool:
    """`values:strides:x+y` also covers a fault that is left in x alone."""
    theirs, ours = listed.split(":"), own.split(":")
    return len(theirs) == len(ours) and all(
        {*a.split("+")} >= {*b.split("+")} for a, b in zip(theirs, ours, strict=True)
    )


def accepted_by(faults: Sequence[Fault], accept: Collection[str], mode: Mode) -> list[str | None]:
    """For each fault, the listed id that covers it. No id covers two."""
    ids = ids_of(faults)
    covering = [own if own in accept else None for own in ids]
    for place, (fault, own) in enumerate(zip(faults, ids, strict=True)):
        names = [own, *fault.other_ids, *_in_the_other_mode(fault, own, mode)]
        if is_a_slight_error(fault):  # which values reveal it is luck
            names.append(f"{check_of(fault)}:{GENERAL}")
        unused = (listed for listed in accept if listed not in covering)
        covering[place] = covering[place] or next((x for x in unused if any(_covers(x, name) for name in names)), None)
    return covering
