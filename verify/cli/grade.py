"""`kernel-verify grade`."""

import argparse
import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from verify.batch.cluster import require_ray
from verify.batch.run import Batch, require_sensible_jobs, run_batch
from verify.cli.output import EXIT_STATUS, require_writable, write_reports
from verify.cli.targets import selection_of
from verify.model.cards import CARDS
from verify.model.options import Options, options_from
from verify.report.grade import grade_of
from verify.report.report import Report
from verify.report.terminal import Terminal
from verify.settings import project_settings

_SETTINGS = ("seed", "timeout", "time", "precision", "allow_torch", "allow_smaller", "arch", "sandbox")


def add_grading_arguments(parser: argparse.ArgumentParser, sandbox: bool | None = None) -> None:
    """Those that `serve` has too."""
    add = parser.add_argument
    add("--dtype", help="float16 or bfloat16, for KernelBench's half precisions (default: float32)")
    add("--precision", choices=["tf32"], help="matrix products may round their operands so, and the peers' do")
    add("--seed", type=int, help="repeat a run (default: a new one, which the report names)")
    add("--timeout", type=float, metavar="SECONDS", help="for one call of the kernel (default: 30)")
    flag = functools.partial(add, action=argparse.BooleanOptionalAction)
    flag("--allow-torch", help="a solution may pass though it launches no kernel of its own")
    flag("--allow-smaller", help="smaller inputs may stand in for stated ones that are too large to judge here")
    flag("--sandbox", default=sandbox, help="run each solution in a bubblewrap sandbox")
    add("--arch", choices=CARDS, help="emulate this card, even where there is a GPU (default with none: sm_90)")
    add("--jobs", "-j", type=int, metavar="N", help="solutions at a time (default: the cores, up to 8)")
    add("--ray", default="", metavar="ADDRESS", help="run on a Ray cluster: HOST:PORT, auto, or local to start one")


def grading_options(arguments: argparse.Namespace) -> Options:
    require_sensible_jobs(arguments.jobs)
    if arguments.ray:
        require_ray(arguments.ray)
    options = options_from(dtypes=arguments.dtype, **{key: getattr(arguments, key) for key in _SETTINGS})
    return replace(options, defaults=project_settings().options)


def register(commands: Any) -> None:
    parser = commands.add_parser("grade", help="judge solutions on their stated inputs, and time those that pass")
    parser.add_argument("targets", nargs="+", metavar="SOLUTION", help="a solution's file, or a folder of them")
    parser.add_argument("--ref", default="", metavar="PROBLEM", help="the problem's file or folder")
    add_grading_arguments(parser)
    parser.add_argument("--time", type=float, metavar="SECONDS", help="for each solution, with its builds")
    parser.add_argument("--json", type=Path, metavar="PATH", help="write the grades there")
    parser.set_defaults(run=_run, backend=None, inputs=[], like="")


def _run(arguments: argparse.Namespace) -> int:
    options, paths = grading_options(arguments), {"json": arguments.json} if arguments.json else {}
    require_writable(paths)
    chosen = selection_of(arguments)
    batch = Batch(chosen.targets, options, arguments.jobs, ray=arguments.ray, folders=chosen.folders, grades=True)
    batch = replace(batch, reports=(*paths.values(),), accepted=project_settings().accepted)
    terminal = Terminal(len(chosen.targets))

    def conclude(report: Report) -> None:
        terminal.conclude(report, chosen.helpers)
        write_reports(replace(report, subjects=list(map(grade_of, report.subjects))), paths)

    return EXIT_STATUS[run_batch(batch, terminal, conclude)]
