"""Shares the machine's GPUs out among workers, without loading CUDA here."""

import itertools
import os
import subprocess


def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES spells it."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA reads the list up to its first invalid entry, which is why -1 means none.
        entries = (entry.strip() for entry in chosen.split(","))
        return list(itertools.takewhile(lambda entry: entry.isdigit() or entry.startswith(("GPU-", "MIG-")), entries))
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def worker_environments(workers: int) -> list[dict[str, str]]:
    """One GPU each, in turn. A lone worker sees them all, so that it can try a second device."""
    if workers > 1 and (gpus := visible_gpus()):
        return [{"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} for slot in range(workers)]
    return [{} for _ in range(workers)]
