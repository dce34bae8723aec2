"""Whatever a report says besides its findings: why a case was not judged, what was not checked, and notes."""

import enum
from collections.abc import Hashable
from dataclasses import dataclass

from verify.model.symptoms import Check


class Reason(enum.Enum):
    """`report/remarks.py` has the words for each, and shows which details it takes."""

    QUOTED = enum.auto()  # the words of an exception or an emulator, or a failure

    # Why a case was not judged, or only in part.
    NEEDS_A_GPU = enum.auto()
    PARTIAL_LAUNCH = enum.auto()
    OUT_OF_MEMORY = enum.auto()
    NO_ROOM_FOR_BACKWARD = enum.auto()
    REFERENCE_TOO_LARGE = enum.auto()
    REFERENCE_HAS_NO_OUTPUT = enum.auto()
    REFERENCE_HAS_NO_GRADIENT = enum.auto()
    REFERENCE_ENDED_THE_PROCESS = enum.auto()
    REFERENCE_SHARES_THE_FAULT = enum.auto()
    TORCH_OVERFLOWS = enum.auto()
    BUILT_OTHERWISE = enum.auto()
    LEFT_OPEN = enum.auto()
    DROPPED_NAN = enum.auto()
    EMPTY_INDEX_RANGE = enum.auto()
    WORKER_KILLED = enum.auto()
    STEP_TOO_SLOW = enum.auto()
    REFERENCE_TOO_SLOW = enum.auto()
    LARGE_CASE_TOO_SLOW = enum.auto()
    GPU_LOST_IN_PROCESS = enum.auto()
    GPU_LOST_EARLIER = enum.auto()
    OUR_FAULT = enum.auto()

    # What a whole search left out.
    SKIPPED = enum.auto()
    NO_BACKWARD = enum.auto()
    IN_PLACE_NOT_DIFFERENTIATED = enum.auto()
    BOUND_NOT_DIFFERENTIATED = enum.auto()
    WEIGHT_NOT_VARIED = enum.auto()
    OTHER_DRAWS = enum.auto()
    GRAPH_WAITS = enum.auto()
    GRAPH_NOT_CAPTURED = enum.auto()
    ONE_GPU = enum.auto()
    STREAMS_NEED_A_GPU = enum.auto()
    HUGE_TENSORS_NEED_A_GPU = enum.auto()
    STATED_TOO_LARGE = enum.auto()
    SCALED_DOWN = enum.auto()
    COMPILED_CODE_SKIPPED = enum.auto()
    DRY_VALUES_READ = enum.auto()
    FROZEN = enum.auto()
    ONLY_THE_EXAMPLES_SIZES = enum.auto()
    NO_SMALL_CASES = enum.auto()
    LOOPED_AXIS = enum.auto()
    OWN_COMPARISON = enum.auto()
    FARTHER_OUT = enum.auto()
    CUT_SHORT = enum.auto()
    NO_EMULATOR_FOR_IT = enum.auto()
    NOT_EMULATED = enum.auto()
    NO_WORKER = enum.auto()
    SANITIZER_NEEDS_A_GPU = enum.auto()
    SANITIZER_MISSING = enum.auto()
    SANITIZER_UNFINISHED = enum.auto()

    # Of a grade.
    NOT_FINITE_WITH_SIGNS = enum.auto()
    REFILLED_SMALLER = enum.auto()
    REFILLED_AT_RANDOM = enum.auto()
    TOO_FEW_REFILLS = enum.auto()
    GRADED_ON_A_GPU = enum.auto()
    NOT_TIMED = enum.auto()
    IMPOSSIBLY_FAST = enum.auto()

    # Notes.
    BLACK_BOX = enum.auto()
    NO_WORSE_THAN_TORCH = enum.auto()
    WEAK_CHECK = enum.auto()
    RECOMPILES = enum.auto()
    RECOMPILES_WITH_OTHERS = enum.auto()
    ONLY_THE_STATED_DTYPE = enum.auto()
    CAST = enum.auto()
    REFUSED_SIZES = enum.auto()
    SIGN_KEPT = enum.auto()
    NO_LONGER_SHOWS = enum.auto()
    IN_PROCESS = enum.auto()
    HANG_DID_NOT_RETURN = enum.auto()
    NO_REPRODUCER = enum.auto()
    LOADS_NOW = enum.auto()
    REFUSES_NOW = enum.auto()

    # Why there is no verdict.
    NO_CASE_RAN = enum.auto()
    MOSTLY_REFUSED = enum.auto()
    MOSTLY_DROPPED = enum.auto()
    MOSTLY_UNCHECKED = enum.auto()
    CANNOT_BE_JUDGED = enum.auto()
    TOO_FEW_DISTINCT = enum.auto()
    STATED_NOT_JUDGED = enum.auto()
    NEEDS_SMALLER = enum.auto()
    TOO_COARSE = enum.auto()
    RESOLUTION_NOT_MEASURED = enum.auto()
    OUTPUT_NOT_JUDGED = enum.auto()
    LIST_UNFINISHED = enum.auto()
    KERNEL_NOT_JUDGED = enum.auto()
    NO_OWN_KERNEL = enum.auto()
    MOSTLY_UNJUDGED = enum.auto()
    BEHIND_A_FINDING = enum.auto()
    FAULT_IN_THE_WAY = enum.auto()
    NOTHING_RUNS = enum.auto()
    OUT_OF_TIME = enum.auto()
    INTERRUPTED = enum.auto()


@dataclass(frozen=True)
class Remark:
    reason: Reason
    details: tuple[Hashable, ...] = ()


@dataclass(frozen=True)
class Gap:
    """Something that a check could not tell."""

    check: Check
    remark: Remark


def remark(reason: Reason, *details: Hashable) -> Remark:
    return Remark(reason, details)


def quoted(words: object) -> Remark:
    return remark(Reason.QUOTED, str(words))


def gap(check: Check, reason: Reason, *details: Hashable) -> Gap:
    return Gap(check, Remark(reason, details))


NO_BACKWARD = gap(Check.GRADIENTS, Reason.NO_BACKWARD)
PARTIAL_LAUNCH = gap(Check.VALUES, Reason.PARTIAL_LAUNCH)
CPU_GAPS = (gap(Check.STREAMS, Reason.STREAMS_NEED_A_GPU), gap(Check.LAUNCH, Reason.HUGE_TENSORS_NEED_A_GPU))
