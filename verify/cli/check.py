"""`kernel-verify check` and `kernel-verify fuzz`."""

import argparse
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from verify.batch.cluster import require_ray
from verify.batch.run import Batch, require_sensible_jobs, run_batch
from verify.cli.output import EXIT_STATUS, FORMATS, require_writable, write_reports
from verify.cli.targets import add_target_arguments, selection_of
from verify.engine import deadline_of
from verify.errors import UsageError
from verify.model.cards import CARDS
from verify.model.options import Options, options_from
from verify.model.reach import Reach
from verify.model.symptoms import Check
from verify.model.target import Target
from verify.report.report import Report
from verify.report.terminal import Terminal
from verify.search.fuzz import Campaign
from verify.search.store.accepted import read_accepted, write_accepted
from verify.settings import project_settings


def register(commands: Any) -> None:
    check = commands.add_parser("check", help="search for inputs on which a kernel is wrong")
    fuzz = commands.add_parser("fuzz", help="spend a given time on odd shapes")
    for parser in (check, fuzz):
        add_target_arguments(parser)
        add = parser.add_argument
        add("--dtype", action="extend", nargs="+", help="float16, bfloat16, float32 or float64 (default: all)")
        add("--skip", action="extend", nargs="+", metavar="CHECK", help=f"any of: {', '.join(Check)}")
        add("--seed", type=int, help="repeat a run (default: a new one, which the report names)")
        add("--examples", type=int, metavar="N", help="cases for each target (default for check: 200)")
        add("--timeout", type=float, metavar="SECONDS", help="for one call of the kernel (default: 30)")
        flag = functools.partial(add, action=argparse.BooleanOptionalAction)
        flag("--strict", help="a refused input is a finding")
        flag("--fixed-shapes", help="keep to the shapes of the example inputs")
        flag("--sanitize", help="on a GPU, rerun some cases under compute-sanitizer")
        flag("--allow-torch", help="a solution may pass though it launches no kernel of its own")
        flag("--allow-smaller", help="smaller inputs may stand in for stated ones that are too large to judge here")
        flag("--sandbox", help="run the code of each file in a bubblewrap sandbox")
        flag("--deterministic", help="every call must give the same bits")
        add("--batch-invariant", metavar="AXIS", help="a row must give the same bits whatever else is on that axis")
        add("--overwrites", action="extend", nargs="+", metavar="ARG", help="arguments that the kernel may destroy")
        add("--arch", choices=CARDS, help="emulate this card, even where there is a GPU (default with none: sm_90)")
        add("--fail-on", choices=list(map(str, Reach)), help="search and fail only this far out (default: edge)")
        add("--accept", action="extend", nargs="+", metavar="ID", help="findings that are listed, and no failure")
        add("--accepted", action="append", type=Path, metavar="FILE", help="read accepted findings by target from it")
        add("--save-accepted", type=Path, metavar="FILE", help="write every present finding there, as TOML")
        add("--verbose", "-v", action="store_true", help="show edge findings and accepted ones in full")
        add("--jobs", "-j", type=int, metavar="N", help="targets at a time (default: the cores, up to 8)")
        add("--json", type=Path, metavar="PATH", help="write the report there")
        add("--junit", type=Path, metavar="PATH", help="write it as JUnit XML, a test case for each target")
        add("--html", type=Path, metavar="PATH", help="write it as one self-contained page")
        add("--ray", default="", metavar="ADDRESS", help="run on a Ray cluster: HOST:PORT, auto, or local to start one")
        parser.set_defaults(run=_run, time=None, seconds=None)
    check.add_argument("--time", type=float, metavar="SECONDS", help="end by then, with what was found")
    fuzz.add_argument(
        "--time", dest="seconds", type=float, default=60.0, metavar="SECONDS", help="for all targets (default: 60)"
    )
    fuzz.add_argument("--max-memory", default="2GB", metavar="SIZE", help="for the cases of all jobs (default: 2GB)")


def _split(words: list[str] | None) -> list[str] | None:
    return None if words is None else [part.strip() for word in words for part in word.split(",")]


def _options(arguments: argparse.Namespace) -> Options:
    keys = (
        "seed",
        "examples",
        "timeout",
        "strict",
        "fixed_shapes",
        "sanitize",
        "sandbox",
        "allow_torch",
        "allow_smaller",
        "fail_on",
        "time",
        "deterministic",
        "batch_invariant",
        "arch",
    )
    listed = {"dtypes": _split(arguments.dtype), "skip": _split(arguments.skip), "accept": _split(arguments.accept)}
    overwrites = arguments.overwrites and [
        int(key) if key.isdecimal() else key for key in _split(arguments.overwrites) or ()
    ]
    return options_from(overwrites=overwrites, **listed, **{key: getattr(arguments, key) for key in keys})


def _bytes(text: str) -> int:
    """A bare number is in GB."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)i?(b?)", text.strip().lower())
    if match is None or not float(match[1]):
        raise UsageError(f"--max-memory takes a size such as 500MB or 2GB, not {text!r}")
    return int(float(match[1]) * 1024 ** " kmgt".index(match[2] or (" " if match[3] else "g")))


def _campaign(arguments: argparse.Namespace) -> Campaign | None:
    if arguments.seconds is None:
        return None
    if not 0 < arguments.seconds < math.inf:
        raise UsageError(f"--time must be above 0, not {arguments.seconds}")
    if arguments.fail_on == Reach.STATED:
        raise UsageError("fuzzing leaves the stated inputs behind: --fail-on stated goes with `check`")
    return Campaign(arguments.seconds, _bytes(arguments.max_memory))


def _save_accepted(path: Path, targets: Sequence[Target], report: Report, is_fuzzing: bool) -> None:
    found = (
        (
            target,
            [each.id for each in subject.findings if each.is_explained],
            subject.was_searched_in_full and not is_fuzzing,
        )
        for target, subject in zip(targets, report.subjects, strict=True)
    )
    write_accepted(path, found)


def _run(arguments: argparse.Namespace) -> int:
    settings, campaign = project_settings(), _campaign(arguments)
    options = replace(_options(arguments), defaults=settings.options)
    deadline = math.inf if campaign else deadline_of(options)
    require_sensible_jobs(arguments.jobs)
    paths = {name: path for name in FORMATS if (path := getattr(arguments, name)) is not None}
    written = paths | ({"save-accepted": arguments.save_accepted} if arguments.save_accepted else {})
    require_writable(written)
    if arguments.save_accepted and arguments.save_accepted.exists():
        read_accepted(arguments.save_accepted)  # whatever else lies there must not be replaced
    accepted = (*settings.accepted, *map(read_accepted, arguments.accepted or ()))
    chosen = selection_of(arguments)
    if arguments.ray:
        require_ray(arguments.ray)
    batch = Batch(
        chosen.targets,
        options,
        arguments.jobs,
        campaign,
        arguments.ray,
        chosen.folders,
        (*written.values(),),
        accepted,
        deadline,
    )
    terminal = Terminal(len(chosen.targets), coverage=campaign is not None, verbose=arguments.verbose)

    def conclude(report: Report) -> None:
        terminal.conclude(report, chosen.helpers)
        write_reports(report, paths)
        if arguments.save_accepted:
            _save_accepted(arguments.save_accepted, chosen.targets, report, campaign is not None)

    return EXIT_STATUS[run_batch(batch, terminal, conclude)]
