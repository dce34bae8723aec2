"""Where baselines are kept: one folder for each GPU model."""

import re
from pathlib import Path

from verify.errors import UsageError
from verify.timing.gate import require_same_gpu
from verify.timing.timings import Machine, Timings, read_timings

FOLDER = Path("baselines")


def check_name(name: str) -> str:
    if not name.endswith(".json") and not re.fullmatch(r"\w[\w.+@=-]{0,99}", name):
        raise UsageError(f"a baseline is a name of letters, digits and dashes, or a path ending in .json, not {name!r}")
    return name


def path_of(name: str, machine: Machine, folder: Path = FOLDER) -> Path:
    if check_name(name).endswith(".json"):
        return Path(name)
    return folder / re.sub(r"[^a-z0-9]+", "-", machine.gpu.lower()).strip("-") / f"{name}.json"


def read_baseline(name: str, machine: Machine, folder: Path = FOLDER) -> Timings:
    path = path_of(name, machine, folder)
    if not name.endswith(".json") and not path.exists():
        if others := sorted(found.parent.name for found in folder.glob(f"*/{name}.json")):
            raise UsageError(
                f"the baseline {name!r} is from another GPU ({', '.join(others)}), and this run is {path.parent.name}"
            )
        saved = ", ".join(sorted(found.stem for found in path.parent.glob("*.json")))
        hint = f". Saved there: {saved}" if saved else ""
        raise UsageError(f"no baseline {name!r}: there is no {path}{hint}")
    baseline = read_timings(path)
    require_same_gpu(baseline.machine, machine, str(path))
    return baseline
