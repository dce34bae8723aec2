"""Asks Triton's compiler, as seldom as possible, and turns its errors into faults."""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from typing import Any

from verify import files
from verify.errors import UsageError
from verify.model.failure import Failure
from verify.model.symptoms import Symptom
from verify.modes import clock
from verify.modes.observation import KernelFault, does_not_compile
from verify.modes.triton import adapter
from verify.modes.triton.adapter import Call

_FORMAT = "kernel-verify triton 4"


class _OutOfResources(KernelFault, adapter.OutOfResources):
    """Wrappers catch Triton's error to fall back on smaller blocks."""

    __str__ = RuntimeError.__str__


def where(kernel: Any) -> str:
    return f"{os.path.basename(kernel.fn.__code__.co_filename)}:{kernel.starting_line_number}"


def launch_failure(kernel: Any, error: Exception) -> KernelFault:
    """Triton would not compile or launch a kernel."""
    reason = error
    while isinstance(reason.__cause__, Exception):
        reason = reason.__cause__
    text = " ".join(str(getattr(reason, "error_message", None) or reason).split()) or type(reason).__name__
    text = re.sub(r"""^AssertionError\(["'](.*)["']\)$""", r"\1", text)
    text = text.removeprefix("dynamic_func() ").removeprefix("out of resource: ")
    symptom, lead = Symptom.COMPILE_ERROR, "does not compile"
    if "Triton Error" in text or isinstance(error, TypeError):
        symptom, lead = Symptom.FAILED_LAUNCH, "failed launch"
    elif isinstance(reason, adapter.CompileTimeAssertionFailure):
        symptom, lead = Symptom.STATIC_ASSERTION, "static assertion"
    elif isinstance(error, adapter.OutOfResources):
        symptom, lead = Symptom.OUT_OF_RESOURCES, "out of resources"
    place = where(kernel)
    if (node := getattr(error, "node", None)) is not None and hasattr(node, "lineno"):
        decorators = next(number for number, line in enumerate(kernel.raw_src) if line.lstrip().startswith("def "))
        place = f"{place.rpartition(':')[0]}:{kernel.starting_line_number + decorators + node.lineno - 1}"
    # Two compile errors are two faults; one that quotes two sizes is one.
    site = f"{place} {re.sub(r'[0-9][0-9,]*', 'N', text[:400])}" if symptom is Symptom.COMPILE_ERROR else ""
    failure = Failure(symptom, f"{kernel.__name__}: {lead}: {text[:400]}", place, site)
    # An autotuner passes over a config that the assembler turns down, and a wrapper may do the same.
    if symptom is Symptom.COMPILE_ERROR and not isinstance(error, adapter.SKIPPED_BY_TUNER):
        return does_not_compile(failure)
    if symptom is not Symptom.OUT_OF_RESOURCES:
        return KernelFault(failure)
    both = _OutOfResources(failure)
    both.__dict__.update(vars(error))
    return both


def identity(kind: Any, detail: Any) -> object:
    """What the meaning of a kernel depends on in one argument. Divisibility changes only its speed."""
    if kind == "constexpr":
        return type(detail), detail if isinstance(detail, int | str | adapter.JITFunction) else repr(detail)
    return (type(kind), *map(identity, kind, detail)) if isinstance(kind, tuple) else kind


def _heading(answer: str) -> str:
    """A damaged file is told by its checksum."""
    return f"{_FORMAT} {hashlib.sha256(answer.encode()).hexdigest()}"


def on_disk(call: Call, question: Callable[[], object], exact: bool) -> str:
    key = hashlib.sha256(f"{_FORMAT}{question.__name__}{call.fingerprint(exact)}".encode()).hexdigest()
    path = files.cache_dir() / "triton" / key[:40]
    with contextlib.suppress(OSError, UnicodeError):
        heading, _, stored = path.read_text("utf-8").partition("\n")
        if heading == _heading(stored):
            with contextlib.suppress(OSError):
                os.utime(path)  # so that pruning spares it
            return stored
    with clock.paused(f"compiling {call.kernel.__name__}"):
        answer = str(question())
    with contextlib.suppress(UsageError):  # a cache that cannot be written only costs time
        files.write_atomically(path, f"{_heading(answer)}\n{answer}")
    return answer
