"""A refusal is a deliberate check before any launch. It is told by where an exception came from, never by its words."""

import contextlib
import dis
import sys
from collections.abc import Callable
from types import CodeType, FrameType, TracebackType
from typing import Any

import torch

from verify.checks.run import KernelRaised
from verify.modes.exceptions import is_library
from verify.torch_private import calls_a_users_op, is_torch_check

_OF_A_CHECK = (AssertionError, ValueError, TypeError, RuntimeError)  # NotImplementedError is a RuntimeError
_SHAPES = ("shape", "size", "stride")
_LIBRARIES = frozenset({"torch", "triton", "numpy", *sys.stdlib_module_names})
# pybind11 raises a TypeError of its own when the arguments fit no overload, before any of the user's code runs.
_NO_OVERLOAD = "incompatible function arguments"


def _origin(error: BaseException) -> TracebackType | None:
    last = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    return last


def _is_raised_on_purpose(error: BaseException) -> bool:
    """For an exception out of a `raise` or an `assert`. One that wraps an accident is an accident."""
    is_users_own = type(error).__module__.partition(".")[0] not in _LIBRARIES
    if not (isinstance(error, _OF_A_CHECK) or type(error) is Exception or is_users_own):
        return False
    behind = error.__cause__ or error.__context__
    return behind is None or isinstance(behind, LookupError) or _is_a_check_in_python(behind)


def _is_a_check_in_python(error: BaseException) -> bool:
    if (origin := _origin(error)) is None:
        return False
    frame = origin.tb_frame
    if is_library(frame.f_code.co_filename):
        return is_torch_check(frame)
    steps = [step for step in dis.get_instructions(frame.f_code) if step.offset <= origin.tb_lasti]
    if steps[-1].opname == "RAISE_VARARGS":
        return _is_raised_on_purpose(error)
    if not (steps[-1].opname.startswith("UNPACK_") and isinstance(error, ValueError)):
        return False
    line = [step for step in steps if step.positions and (step.positions.lineno or 0) >= origin.tb_lineno]
    names = [step.argval for step in line if isinstance(step.argval, str)]
    return any(name in _SHAPES or isinstance(frame.f_locals.get(name), torch.Size) for name in names)


def _compiled_function_that_raises(call_again: Callable[[], object], code: CodeType) -> Any:
    """A traceback ends at the line that calls compiled code. Only a profiler is told which function that is."""
    raising = []

    def hear(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_exception" and frame.f_code is code:
            raising.append(function)

    before = sys.getprofile()
    sys.setprofile(hear)
    try:
        with contextlib.suppress(Exception):
            call_again()
    finally:
        sys.setprofile(before)
    return raising[-1] if raising else None


def _is_users_own(function: Any) -> bool:
    owner = type(function.__self__)
    if function.__module__ is None and owner.__name__ == "PyCapsule":  # the emulator's own binding names no module
        return True
    return (function.__module__ or owner.__module__).partition(".")[0] not in _LIBRARIES


def is_refusal(raised: KernelRaised, call_again: Callable[[], object]) -> bool:
    error, origin = raised.error, _origin(raised.error)
    if raised.launched or raised.by_torch or origin is None:
        return False
    if _is_a_check_in_python(error):
        return True
    # What is left is a TORCH_CHECK, a `throw`, or a `data_ptr<T>` or AT_DISPATCH that meets another dtype.
    if raised.backward or not isinstance(error, (*_OF_A_CHECK, IndexError)) or _NO_OVERLOAD in str(error):
        return False
    if calls_a_users_op(origin.tb_frame):
        return True
    function = _compiled_function_that_raises(call_again, origin.tb_frame.f_code)
    return function is not None and _is_users_own(function)
