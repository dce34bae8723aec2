"""The facts about an exception: what it says, and where it came from."""

import re
import sysconfig
import traceback
from pathlib import Path

import torch

from verify.model.symptoms import Symptom

_TORCH = Path(torch.__file__).parent
_VERIFY = Path(__file__).parent.parent
_DRIVER_ERROR = re.compile(
    r"CUDA error|CUDA_ERROR|Triton Error \[CUDA\]|cudaError|CUDA kernel (launch )?fail", re.IGNORECASE
)
# An error of the driver reaches us through torch, Triton or the kernel's own code, as nothing but its text.
_DRIVER_WORDS = {
    "illegal memory access": Symptom.ILLEGAL_ADDRESS,
    "not supported on global/shared address space": Symptom.ILLEGAL_ADDRESS,
    "misaligned address": Symptom.MISALIGNED,
    "device-side assert": Symptom.DEVICE_ASSERT,
    "illegal instruction": Symptom.ILLEGAL_INSTRUCTION,
    "unspecified launch failure": Symptom.TRAP,
    "invalid configuration argument": Symptom.FAILED_LAUNCH,
    "invalid argument": Symptom.FAILED_LAUNCH,
    "too many resources requested": Symptom.OUT_OF_RESOURCES,
}


def summary(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:400]}" if lines else type(error).__name__


def driver_symptom(error: BaseException) -> Symptom | None:
    # Torch ends every CUDA error with advice on "device-side assertions", whatever the error is.
    text = str(error).partition("Compile with `TORCH_USE_CUDA_DSA`")[0]
    return next((symptom for words, symptom in _DRIVER_WORDS.items() if words in text), None)


def is_driver_error(error: BaseException) -> bool:
    return bool(_DRIVER_ERROR.search(str(error))) or driver_symptom(error) is not None


def is_library(file: str) -> bool:
    path = Path(file)
    in_stdlib = path.is_relative_to(sysconfig.get_path("stdlib")) and "site-packages" not in path.parts
    ours = path.is_relative_to(_VERIFY) and not path.is_relative_to(_VERIFY / "ops")
    return ours or in_stdlib or path.is_relative_to(_TORCH) or path.is_relative_to(_TORCH.with_name("triton"))


def user_frame(error: BaseException) -> traceback.FrameSummary | None:
    """The last line of the user's own code on the way to the error."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_library(frame.filename)]
    return frames[-1] if frames else None


def place_of(frame: traceback.FrameSummary | None) -> str:
    return f"{Path(frame.filename).name}:{frame.lineno}" if frame else ""
