"""crash: what an exception out of a kernel means. A finding, a refusal and a limit of the mode are never mixed up."""

import dis
import re
import sysconfig
import traceback
from pathlib import Path
from types import TracebackType

import torch

from verify.checks.memory import failure_of
from verify.checks.outcome import Claim, Failure, Outcome, hang
from verify.checks.run import KernelRaised
from verify.errors import is_out_of_memory
from verify.modes.clock import TimeIsUp
from verify.modes.observation import CannotEmulate, Gap, KernelFault
from verify.modes.triton.adapter import OutOfResources

OUT_OF_MEMORY = Outcome("unchecked", why="out of memory", gaps=(Gap("values", "some cases ran out of memory"),))
_TORCH = Path(torch.__file__).parent
_VERIFY = Path(__file__).parent.parent
_REFUSALS = (AssertionError, ValueError, TypeError, NotImplementedError)
# A RuntimeError that a wrapper raises in these words is Python's TORCH_CHECK.
_ON_PURPOSE = re.compile(r"support|must|expect|only|require|exceed|implemented|need", re.IGNORECASE)
_DRIVER_ERROR = re.compile(
    r"CUDA error|CUDA_ERROR|Triton Error \[CUDA\]|cudaError|CUDA kernel (launch )?fail", re.IGNORECASE
)
_ILLEGAL_ADDRESS = "an illegal address: the kernel reads or writes out of bounds"
_DRIVER_FAULTS = (
    ("illegal memory access", "memory", _ILLEGAL_ADDRESS),
    ("not supported on global/shared address space", "memory", _ILLEGAL_ADDRESS),
    ("misaligned address", "memory", "a misaligned address"),
    ("device-side assert", "crash", "an assertion failed on the device"),
    ("illegal instruction", "crash", "an illegal instruction"),
    ("unspecified launch failure", "crash", "the kernel trapped on the device"),
    ("invalid configuration argument", "launch", "the launch failed: invalid grid or block"),
    ("invalid argument", "launch", "the launch failed: invalid grid, block or size of shared memory"),
    ("too many resources requested", "launch", "the launch failed: too many registers for the block"),
)


def summary(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def _without_advice(error: BaseException) -> str:
    """Torch ends every CUDA error with advice on "device-side assertions", whatever the error is."""
    return str(error).partition("Compile with `TORCH_USE_CUDA_DSA`")[0]


def is_driver_error(error: BaseException) -> bool:
    return bool(_DRIVER_ERROR.search(str(error))) or any(
        text in _without_advice(error) for text, _, _ in _DRIVER_FAULTS
    )


def _is_library(file: str) -> bool:
    path = Path(file)
    in_stdlib = path.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in path.parts
    ours = path.is_relative_to(_VERIFY) and not path.is_relative_to(_VERIFY / "ops")
    return ours or in_stdlib or path.is_relative_to(_TORCH) or path.is_relative_to(_TORCH.with_name("triton"))


def user_frame(error: BaseException) -> traceback.FrameSummary | None:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_library(frame.filename)]
    return frames[-1] if frames else None


def _is_refusal(raised: KernelRaised) -> bool:
    error = raised.error
    if raised.launched or error is raised.run.allocations.torch_error:
        return False
    last: TracebackType | None = error.__traceback__
    while last is not None and last.tb_next is not None:
        last = last.tb_next
    if last is None:
        return False
    code = last.tb_frame.f_code
    step = next((i.opname for i in dis.get_instructions(code) if i.offset == last.tb_lasti), "CALL")
    if step in ("RAISE_VARARGS", "UNPACK_SEQUENCE") and not _is_library(code.co_filename):
        return isinstance(error, _REFUSALS) or (type(error) is RuntimeError and bool(_ON_PURPOSE.search(str(error))))
    if code.co_name == "_check_with":  # torch._check
        return True
    # What is left is a call into compiled code: a TORCH_CHECK, unless torch's own argument checks spoke.
    called_out = "CALL" in step and (not _is_library(code.co_filename) or Path(code.co_filename).name == "_ops.py")
    torchs_words = re.search(r"view size is not compatible|is invalid for input of size|\w\(\)[: ]", str(error))
    return called_out and isinstance(error, (RuntimeError, *_REFUSALS)) and not torchs_words and not raised.backward


def needs_a_gpu(error: CannotEmulate) -> Outcome:
    return Outcome("unchecked", why=str(error), gaps=(Gap("values", f"needs a GPU: {error}"),))


def driver_fault(error: BaseException, backward: bool) -> Outcome:
    known = [(check, message) for text, check, message in _DRIVER_FAULTS if text in _without_advice(error)]
    check, message = known[0] if known else ("launch", f"the launch failed: {summary(error)}")
    failure = Failure(check, message, message, Claim("differentiates" if backward else "runs"), backward=backward)
    return Outcome("ran", (failure,), fatal=check != "launch" or not known)


def interpret(raised: KernelRaised) -> Outcome:
    error: BaseException | None = raised.error
    while error is not None:  # Triton and torch wrap what passes through them
        if isinstance(error, CannotEmulate):
            return needs_a_gpu(error)
        if isinstance(error, KernelFault) and not is_driver_error(error):
            failure = failure_of(error.fault, raised.backward)
            if error.fault.kind == "static assertion" and not raised.launched:
                return Outcome("refused", (failure,), why=failure.message)
            return Outcome("ran", (failure,))
        error = error.__cause__
    error = raised.error
    if isinstance(error, TimeIsUp):
        return Outcome("ran", (hang(str(error)),))
    if is_out_of_memory(error):
        return OUT_OF_MEMORY
    if is_driver_error(error):
        return driver_fault(error, raised.backward)
    runs = Claim("differentiates" if raised.backward else "runs")
    frame = user_frame(error)
    where = f" ({Path(frame.filename).name}:{frame.lineno})" if frame else ""
    message = summary(error) + (f": {frame.line}" if frame and frame.line and not str(error) else "") + where
    if _is_refusal(raised):
        kind = re.sub(r"\d+|\b(Half|Double|Float|BFloat16|b?float)\b", "", message.removesuffix(where)) + where
        return Outcome(
            "refused", (Failure("crash", f"refusal {kind}", message, runs, backward=raised.backward),), why=message
        )
    check = "gradients" if raised.backward and frame is None else "crash"
    if isinstance(error, OutOfResources):  # from a wrapper that loads its kernel itself
        check = "launch"
    phase = "the backward pass" if raised.backward else "the kernel"
    return Outcome(
        "ran",
        (
            Failure(
                check, f"{type(error).__name__}{where}", f"{phase} raised {message}", runs, backward=raised.backward
            ),
        ),
    )
