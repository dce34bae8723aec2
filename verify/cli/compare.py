"""`kernel-verify compare`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from verify.timing.gate import THRESHOLD, Gate, Verdict, check_threshold, require_same_gpu
from verify.timing.table import verdict_lines
from verify.timing.timings import read_timings


def add_threshold(parser: argparse.ArgumentParser) -> None:
    what = "how much slower is a regression (default: %(default)g)"
    parser.add_argument("--threshold", type=percent, default=THRESHOLD, metavar="PERCENT", help=what)


def percent(text: str) -> float:
    return check_threshold(float(text.removesuffix("%")))


def register(commands: Any) -> None:
    parser = commands.add_parser("compare", help="tell whether the timings in one file are slower than in another")
    parser.add_argument("old", type=Path, metavar="OLD.json")
    parser.add_argument("new", type=Path, metavar="NEW.json")
    add_threshold(parser)
    parser.set_defaults(run=_run)


def exit_status(failed: object, unjudged: object) -> int:
    """A failure outranks what could not be timed or compared."""
    if failed:
        return 1
    return 2 if unjudged else 0


def announce(verdict: Verdict) -> int:
    """Returns the exit status."""
    for line in verdict_lines(verdict):
        print(line, flush=True)
    for error in verdict.errors:
        print(f"kernel-verify: {error}", file=sys.stderr)
    return exit_status(failed=verdict.regressions, unjudged=verdict.errors)


def _run(arguments: argparse.Namespace) -> int:
    old, new = read_timings(arguments.old), read_timings(arguments.new)
    require_same_gpu(old.machine, new.machine, str(arguments.old))
    return announce(Gate(old, new.machine, arguments.threshold).verdict(new))
