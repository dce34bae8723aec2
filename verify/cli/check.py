"""`kernel-verify check` and `kernel-verify fuzz`."""

import argparse
import math
import os
import random
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from verify.batch import examine_all
from verify.checks.outcome import CHECKS
from verify.cli.output import exit_status, write_json
from verify.cli.targets import add_target_arguments, targets_of
from verify.errors import UsageError
from verify.report.model import Report
from verify.report.terminal import Terminal
from verify.runner.target import Options, options_from
from verify.search.fuzz import Campaign
from verify.settings import project_options

_MOST_DEFAULT_JOBS = 8


def register(commands: Any) -> None:
    check = commands.add_parser("check", help="search for inputs on which a kernel is wrong")
    fuzz = commands.add_parser("fuzz", help="spend a given time on odd shapes")
    for parser in (check, fuzz):
        add_target_arguments(parser)
        add = parser.add_argument
        add("--dtype", action="extend", nargs="+", help="float16, bfloat16, float32 or float64 (default: all)")
        add("--skip", action="extend", nargs="+", metavar="CHECK", help=f"any of: {', '.join(CHECKS)}")
        add("--seed", type=int, help="repeat a run (default: a new one, which the report names)")
        add("--examples", type=int, metavar="N", help="cases for each target (default for check: 200)")
        add("--timeout", type=float, metavar="SECONDS", help="for one call of the kernel (default: 30)")
        add("--strict", action="store_true", help="a refused input is a finding")
        add("--fixed-shapes", action="store_true", help="keep to the shapes of the example inputs")
        add("--jobs", "-j", type=int, metavar="N", help="targets at a time (default: the cores, up to 8)")
        add("--json", type=Path, metavar="PATH", help="write the report there")
        parser.set_defaults(run=_run, time=None)
    fuzz.add_argument("--time", type=float, default=60.0, metavar="SECONDS", help="for all targets (default: 60)")
    fuzz.add_argument("--max-memory", default="2GB", metavar="SIZE", help="for the cases of all jobs (default: 2GB)")


def _split(words: list[str] | None) -> list[str] | None:
    return None if words is None else [part.strip() for word in words for part in word.split(",")]


def _options(arguments: argparse.Namespace) -> Options:
    plain = {key: getattr(arguments, key) for key in ("seed", "examples", "timeout", "strict", "fixed_shapes")}
    return options_from(dtypes=_split(arguments.dtype), skip=_split(arguments.skip), **plain)


def _bytes(text: str) -> int:
    """A bare number is in GB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)i?(b?)", text.strip().lower())
    if match is None or not float(match[1]):
        raise UsageError(f"--max-memory takes a size such as 500MB or 2GB, not {text!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or (" " if match[3] else "g")))


def _run(arguments: argparse.Namespace) -> int:
    options, defaults, targets = _options(arguments), project_options(), targets_of(arguments)
    if defaults.seed is None:
        defaults = replace(defaults, seed=random.SystemRandom().randrange(10_000))
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError(f"--jobs must be 1 or more, not {arguments.jobs}")
    jobs = arguments.jobs or min(len(os.sched_getaffinity(0)), _MOST_DEFAULT_JOBS, len(targets))
    campaign = None
    if arguments.time is not None:
        if not 0 < arguments.time < math.inf:
            raise UsageError(f"--time must be above 0, not {arguments.time}")
        campaign = Campaign(arguments.time / math.ceil(len(targets) / jobs), _bytes(arguments.max_memory) // jobs)
    with Terminal(len(targets), coverage=campaign is not None) as terminal:
        subjects = examine_all(targets, replace(options, defaults=defaults), jobs, terminal, campaign)
    mode = next((subject.mode for subject in subjects if subject.mode), "cpu")
    report = Report(mode, next((s.seed for s in subjects if s.mode), options.over(defaults).seed or 0), subjects)
    terminal.conclude(report)
    write_json(report, arguments.json)
    return exit_status(report)
