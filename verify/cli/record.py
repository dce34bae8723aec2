"""`kernel-verify record`."""

import argparse
import math
from pathlib import Path
from typing import Any

from verify.errors import UsageError
from verify.report.words import counted


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "record",
        help="run tests or a script, and write a check file for each function that launches a kernel",
        usage="%(prog)s [--out DIR] [--package NAME ...] [--budget SECONDS] -- COMMAND ...",
    )
    parser.add_argument("--out", type=Path, default=Path("kernel_checks"), metavar="DIR", help="default: %(default)s")
    packages = "record these packages' functions (default: those that define the kernels)"
    parser.add_argument("--package", action="extend", nargs="+", default=[], metavar="NAME", help=packages)
    budget = "with no GPU, emulate this much of each test or script, and then only follow shapes (default: 5)"
    parser.add_argument("--budget", type=float, default=5.0, metavar="SECONDS", help=budget)
    parser.add_argument("command", nargs="+", metavar="COMMAND", help="such as: pytest tests/")
    parser.set_defaults(run=_run)


def _require_sense(arguments: argparse.Namespace) -> None:
    if arguments.budget < 0 or math.isnan(arguments.budget):
        raise UsageError(f"--budget is a number of seconds, 0 or more, not {arguments.budget}")
    if any(folder.exists() and not folder.is_dir() for folder in (arguments.out, *arguments.out.parents)):
        raise UsageError(f"--out names a folder, and {arguments.out} cannot be one")
    for name in arguments.package:
        if not all(map(str.isidentifier, name.split("."))):
            raise UsageError(f"--package takes the name that is imported, such as liger_kernel, not {name!r}")


def _run(arguments: argparse.Namespace) -> int:
    from verify.record.run import record, write_files

    _require_sense(arguments)
    recording, functions = record(arguments.command, arguments.package, arguments.budget), set()
    print()
    for result in write_files(recording, arguments.out):
        if draft := result.draft:
            reference = f"against {draft.comparison.name}" if draft.comparison else "with no reference"
            print(f"wrote {result.path}   {counted(draft.made, 'call')}, {reference}", flush=True)
        else:
            print(f"kept {result.path}" if result.path else f"left out {result.function}", f"  {result.why_not}")
        functions |= {result.function} if result.path else set()
    for name, why in sorted(recording.left_out.items()):
        print(f"left out {name}   {why}")
    if recording.status:
        print(f"The command exited with status {recording.status}, so it may not have made all its calls.")
    if not functions:
        owner = " of " + ", ".join(arguments.package) if arguments.package else ""
        raise UsageError(f"no public function{owner} was seen to launch a kernel")
    print(f"{counted(len(functions), 'function')} recorded. Next: kernel-verify check {arguments.out}")
    return 0
