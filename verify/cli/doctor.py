"""`kernel-verify doctor`: what is installed, which mode runs, and what that mode cannot see."""

import argparse
import json
import platform
import shutil
from importlib import metadata
from pathlib import Path
from typing import Any

from verify.files import cache_dir, write_atomically
from verify.model.remarks import CPU_GAPS
from verify.modes.device import current_mode
from verify.report.model import NotChecked
from verify.report.remarks import not_checked
from verify.report.text import gap_line

_PACKAGES = ("kernel-verify", "torch", "triton", "hypothesis", "pytest", "pytest-benchmark", "ninja")
_BLIND_SPOTS = {
    "cpu": (
        *map(not_checked, CPU_GAPS),
        NotChecked("values", "Blackwell's instructions, CUTLASS in an extension and cuDNN are not emulated"),
        NotChecked("values", "the largest launches run only in part, for their limits and bounds"),
    ),
    "gpu": (
        NotChecked("races", "a race shows only if it changes a result; the emulator, or --sanitize, sees it directly"),
        NotChecked(
            "memory", "a stray read shows only if it reaches a guard page or the result, and has no source line"
        ),
    ),
}


def register(commands: Any) -> None:
    parser = commands.add_parser("doctor", help="what is installed, which mode runs, and what it cannot see")
    parser.add_argument("--json", type=Path, metavar="PATH", help="write the same there")
    parser.set_defaults(run=_run)


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"


def _run(arguments: argparse.Namespace) -> int:
    import torch

    from verify.modes.cuda.toolchain import find_nvcc

    mode = current_mode()
    no_nvcc = "missing: install the CUDA toolkit, or pip install 'kernel-verify[nvcc]'"
    facts = {
        "mode": "gpu" if mode == "gpu" else "cpu (no GPU: CUDA and Triton kernels are emulated)",
        "GPUs": ", ".join(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
        if mode == "gpu"
        else "none",
        "python": platform.python_version(),
        **{package: _version(package) for package in _PACKAGES},
        "g++": shutil.which("g++") or "missing: CUDA kernels need it, with a GPU or without",
        "nvcc": str(find_nvcc() or (no_nvcc if mode == "gpu" else "missing, and not needed without a GPU")),
        "cache": str(cache_dir()),
    }
    for name, fact in facts.items():
        print(f"{name:<17} {fact}")
    print(*map(gap_line, _BLIND_SPOTS[mode]), sep="\n")
    if arguments.json:
        data = {"format": 1, **facts, "mode": mode, "not_checked": [vars(gap) for gap in _BLIND_SPOTS[mode]]}
        write_atomically(arguments.json, json.dumps(data, indent=1) + "\n")
    return 0
