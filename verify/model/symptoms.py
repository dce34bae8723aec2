"""The checks, and the symptoms that each can see."""

from __future__ import annotations

import enum
from collections.abc import Iterable

from verify.errors import unknown


class Check(enum.StrEnum):
    VALUES = "values"
    SPECIAL_VALUES = "special-values"
    METADATA = "metadata"
    GRADIENTS = "gradients"
    MUTATION = "mutation"
    CRASH = "crash"
    LAUNCH = "launch"
    MEMORY = "memory"
    RACES = "races"
    STREAMS = "streams"
    STATE = "state"
    RANDOM = "random"


def checks_named(names: Iterable[str]) -> tuple[Check, ...]:
    listed = list(names)
    for name in listed:
        if name not in list(Check):
            raise unknown("check", name, map(str, Check))
    return tuple(map(Check, listed))


class Symptom(enum.StrEnum):
    """What went wrong, whatever the reason. The values are stored in saved cases, and the CUDA emulator sends them."""

    check: Check  # the one that sees it. Once a fault's factors are known, `search/labels.py` may name another

    def __new__(cls, value: str, check: Check | None = None) -> Symptom:
        member = str.__new__(cls, value)
        member._value_ = value
        member.check = check or Check.VALUES
        return member

    WRONG = "wrong", Check.VALUES
    NAN = "NaN", Check.VALUES
    INFINITE = "infinite", Check.VALUES
    FINITE = "finite", Check.VALUES  # where the reference has NaN or an infinity
    BIAS = "bias", Check.VALUES
    DEPENDS_ON_THE_BATCH = "depends on the batch", Check.VALUES
    BROKEN_RULE = "broken rule", Check.VALUES  # the failure's rule names the check

    STRUCTURE = "structure", Check.METADATA
    SHAPE = "shape", Check.METADATA
    DTYPE = "dtype", Check.METADATA
    DEVICE = "device", Check.METADATA
    SPARSE = "sparse", Check.METADATA

    SECOND_BACKWARD = "second backward", Check.GRADIENTS
    GRADCHECK = "gradcheck", Check.GRADIENTS
    AUTOGRAD_RAISED = "autograd raised", Check.GRADIENTS  # of what the kernel's backward returned

    OVERWRITTEN = "overwritten", Check.MUTATION

    RAISED = "raised", Check.CRASH
    REFUSED = "refused", Check.CRASH
    HANG = "hang", Check.CRASH
    PROCESS_ENDED = "process ended", Check.CRASH
    VAST_ALLOCATION = "vast allocation", Check.CRASH
    DEVICE_ASSERT = "device assert", Check.CRASH
    TRAP = "trap", Check.CRASH
    ILLEGAL_INSTRUCTION = "illegal instruction", Check.CRASH
    DEADLOCK = "deadlock", Check.CRASH
    ENDLESS_LOOP = "endless loop", Check.CRASH

    COMPILE_ERROR = "compile error", Check.LAUNCH
    STATIC_ASSERTION = "static assertion", Check.LAUNCH
    FAILED_LOAD = "failed load", Check.LAUNCH
    FAILED_LAUNCH = "failed launch", Check.LAUNCH
    FAILED_CALL = "failed call", Check.LAUNCH
    OUT_OF_RESOURCES = "out of resources", Check.LAUNCH
    GRID_TOO_LARGE = "grid too large", Check.LAUNCH
    BLOCK_TOO_LARGE = "block too large", Check.LAUNCH
    TOO_MUCH_SHARED_MEMORY = "too much shared memory", Check.LAUNCH
    EMPTY_LAUNCH = "empty launch", Check.LAUNCH
    OFFSET_OVERFLOW = "32-bit offset overflow", Check.LAUNCH

    STRAY_READ = "read out of bounds", Check.MEMORY
    STRAY_WRITE = "write out of bounds", Check.MEMORY
    MISALIGNED = "misaligned access", Check.MEMORY
    ILLEGAL_ADDRESS = "illegal address", Check.MEMORY
    UNWRITTEN = "unwritten", Check.MEMORY
    STALE_MEMORY = "read of stale memory", Check.MEMORY
    UNWRITTEN_SHARED_MEMORY = "read of unwritten shared memory", Check.MEMORY
    MEMCHECK = "memcheck", Check.MEMORY

    UNSTEADY = "unsteady", Check.RACES
    OTHER_BITS = "other bits", Check.RACES
    READ_WRITE_RACE = "read-write race", Check.RACES
    WRITE_WRITE_RACE = "write-write race", Check.RACES
    DUPLICATE_ADDRESSES = "duplicate addresses in a store", Check.RACES
    RACE_BETWEEN_BLOCKS = "race between blocks", Check.RACES
    RACE_WITHIN_A_BLOCK = "race within a block", Check.RACES
    RACE_ON_SHARED_MEMORY = "race on shared memory", Check.RACES
    BARRIER_DIVERGENCE = "barrier divergence", Check.RACES
    COPY_NOT_LANDED = "access before a copy has landed", Check.RACES
    BUFFER_IN_USE = "buffer refilled while in use", Check.RACES
    MISSING_FENCE = "missing fence", Check.RACES
    ACCUMULATOR_IN_USE = "accumulator used before its wait", Check.RACES
    BARRIER_MISUSE = "barrier misuse", Check.RACES
    ABSENT_PEER = "shared memory of a block that is not running", Check.RACES
    BEFORE_DEPENDENCY_WAIT = "access before the dependency wait", Check.RACES
    RACECHECK = "racecheck", Check.RACES

    WRONG_STREAM = "wrong stream", Check.STREAMS
    WRONG_ON_A_SIDE_STREAM = "side stream", Check.STREAMS
    WRONG_IN_A_GRAPH = "graph", Check.STREAMS
    WRONG_ON_A_SECOND_DEVICE = "second device", Check.STREAMS

    FIRST_CALL = "first call", Check.STATE
    LATER_CALLS = "later calls", Check.STATE
    AFTER_OTHER_CALLS = "after other calls", Check.STATE
    STALE_RESULT = "stale", Check.STATE
    PREVIOUS_RESULT = "previous result", Check.STATE
    SHARED_RESULT = "shared result", Check.STATE
    BAD_CONFIG = "config", Check.STATE

    NEITHER_VALUE = "neither value", Check.RANDOM
    ANOTHER_MASK = "another mask", Check.RANDOM
    KEEP_RATE = "rate", Check.RANDOM
    OUTSIDE_THE_SUPPORT = "support", Check.RANDOM
    UNFAIR_SAMPLES = "samples", Check.RANDOM
    OTHER_DISTRIBUTION = "distribution", Check.RANDOM
    DEPENDENT_POSITIONS = "positions", Check.RANDOM
    DEPENDENT_CALLS = "calls", Check.RANDOM
    DEPENDENT_SEEDS = "seeds", Check.RANDOM
    SEED_IGNORED = "seed", Check.RANDOM
    SEED_OVERWRITTEN = "seed overwritten", Check.RANDOM


# Some element of a result is not what it should be.
WRONG_NUMBERS = frozenset(
    {Symptom.WRONG, Symptom.NAN, Symptom.INFINITE, Symptom.FINITE, Symptom.NEITHER_VALUE, Symptom.ANOTHER_MASK}
)
# In the backward pass these are another symptom than in the forward pass.
BY_PASS = WRONG_NUMBERS | {Symptom.BIAS, Symptom.OVERWRITTEN}
# These rest on many elements or calls, so no smaller case is sought.
POOLED = frozenset(
    {
        Symptom.BIAS,
        Symptom.KEEP_RATE,
        Symptom.OUTSIDE_THE_SUPPORT,
        Symptom.UNFAIR_SAMPLES,
        Symptom.OTHER_DISTRIBUTION,
        Symptom.DEPENDENT_POSITIONS,
        Symptom.DEPENDENT_CALLS,
        Symptom.DEPENDENT_SEEDS,
        Symptom.SEED_IGNORED,
        Symptom.SEED_OVERWRITTEN,
    }
)
# These show only in a process that has run nothing else.
IN_A_NEW_PROCESS = frozenset({Symptom.FIRST_CALL, Symptom.LATER_CALLS})
STRAY_READS = frozenset({Symptom.STRAY_READ, Symptom.STALE_MEMORY, Symptom.UNWRITTEN_SHARED_MEMORY})
