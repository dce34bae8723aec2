"""What the commands write, and the status that they end with."""

import json
from pathlib import Path

from verify.files import write_atomically
from verify.report.model import Report


def exit_status(report: Report) -> int:
    return {"pass": 0, "fail": 1, "error": 2}[report.verdict]


def write_json(report: Report, path: Path | None) -> None:
    if path is not None:
        write_atomically(path, json.dumps(report.to_json(), indent=1) + "\n")
