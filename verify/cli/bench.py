"""`kernel-verify bench`."""

import argparse
import os
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from verify.cli import sweep
from verify.cli.compare import add_threshold, announce, exit_status
from verify.cli.output import require_writable
from verify.cli.targets import add_target_arguments, builtin_targets, targets_of
from verify.errors import UsageError
from verify.model.options import options_from
from verify.model.target import Target
from verify.problem.importing import joined_target
from verify.settings import project_settings
from verify.timing import baselines, plot, table
from verify.timing.gate import Gate
from verify.timing.job import DECODER, PEERS, Job, Piece, Timed, Untimed
from verify.timing.session import Timer, in_waves, machine_of, timers_for
from verify.timing.timings import Benchmark, Machine, Timings, write_timings

_PEERS = {"all": PEERS, "eager": ("eager",), "none": ()}
_MOST_DEFAULT_JOBS = 8
_QUIET_SECONDS = 10.0  # between lines of progress


def register(commands: Any) -> None:
    parser = commands.add_parser("bench", help="time kernels beside torch, and tell whether they got slower")
    add_target_arguments(parser)
    add = parser.add_argument
    add("--save", metavar="NAME", help="keep the timings as a baseline")
    add("--against", metavar="NAME", help="fail if slower than this baseline")
    add_threshold(parser)
    add("--baselines", type=Path, default=baselines.FOLDER, metavar="DIR", help="their folder (default: %(default)s)")
    add("--json", type=Path, metavar="PATH", help="write the timings there, as they come")
    add("--plot", type=Path, nargs="?", const="bench.png", metavar="PATH", help="draw time against size (bench.png)")
    add("--sweep", action="store_true", help="time drawn shapes beside torch, and name the cause of each slow one")
    add("--time", type=float, metavar="SECONDS", help=f"of a sweep, for all targets (default: {sweep.SECONDS:g})")
    add("--seed", type=int, help="repeat a sweep's shapes")
    add("--dtype", action="extend", nargs="+", help="for a file: the dtypes to time; for built-in ops: a filter")
    add("--size", action="extend", nargs="+", metavar="AXIS=N", help="for a file: the size of an axis, as in n=4096")
    add("--peers", choices=_PEERS, default="all", help="all: torch eager, torch.compile and an op's own")
    add("--timeout", type=float, metavar="SECONDS", help="for the first calls of a kernel (default: 30)")
    add("--jobs", "-j", type=int, metavar="N", help="targets built at a time (default: the cores, up to 8)")
    parser.set_defaults(run=_run)


def _axis(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(\w+)=([1-9][0-9]{0,11})", text)):
        raise UsageError(f"--size takes an axis and a size above 0, such as n=4096, not {text!r}")
    return match[1], int(match[2])


def _named_for_baselines(targets: list[Target]) -> list[Target]:
    """By the file's own name where that is enough, so that a baseline holds from any folder."""
    targets = list({replace(each, name=each.name if each.op else ""): None for each in targets})
    counts = Counter((Path(each.path).name, each.attribute) for each in targets)

    def name(each: Target) -> str:
        alone = counts[Path(each.path).name, each.attribute] == 1
        return joined_target(Path(each.path).name if alone else os.path.relpath(each.path), each.attribute)

    return [each if each.op else replace(each, name=name(each)) for each in targets]


def _targets(arguments: argparse.Namespace) -> list[Target]:
    """Those of `check`, and the decoder: by its name, or after all the built-in ops."""
    words = arguments.targets
    steps = [word for word in words if word.rpartition(":")[2] == DECODER and not Path(word.partition(":")[0]).exists()]
    if steps and (arguments.sweep or arguments.ref or arguments.inputs or arguments.like):
        raise UsageError(f"the {DECODER} has fixed sizes and inputs: it takes no --sweep, --ref, --inputs or --like")
    others = [word for word in words if word not in steps]
    targets = []
    if others or not steps:
        targets = targets_of(argparse.Namespace(**vars(arguments) | {"targets": others}))
    if not words and not arguments.sweep:
        steps = [DECODER]
    for word in steps:
        backend = word.rpartition(":")[0]
        targets += builtin_targets([DECODER], [backend] if backend else arguments.backend)
    return targets


def _jobs(arguments: argparse.Namespace) -> list[Job]:
    dtypes = arguments.dtype and [part.strip() for word in arguments.dtype for part in word.split(",")]
    options = replace(options_from(dtypes=dtypes, timeout=arguments.timeout), defaults=project_settings().options)
    sizes, peers = tuple(map(_axis, arguments.size or ())), _PEERS[arguments.peers]
    groups: dict[object, list[Target]] = {}
    for target in _named_for_baselines(_targets(arguments)):
        if sizes and target.op:
            raise UsageError("--size goes with a file: the sizes of a built-in op are fixed")
        groups.setdefault(DECODER if target.op == DECODER else target, []).append(target)
    if not groups:
        raise UsageError("there is no kernel to time")
    return [Job(tuple(targets), options, sizes, peers, arguments.plot is not None) for targets in groups.values()]


@dataclass
class _Log:
    """Prints each result as it comes, and keeps them."""

    benchmarks: list[Benchmark] = field(default_factory=list)
    only_plotted: list[Benchmark] = field(default_factory=list)
    wrong: set[str] = field(default_factory=set)  # targets
    excuses: dict[str, str] = field(default_factory=dict)  # by target, the first reason for having no time
    last_line: float = field(default_factory=time.monotonic)

    def progress(self, activity: str) -> None:
        if activity and time.monotonic() - self.last_line > _QUIET_SECONDS:
            self.last_line = time.monotonic()
            print(f"... {activity}", file=sys.stderr)

    def add(self, target: Target, piece: Piece | None, timed: Timed) -> None:
        name, line = piece.name(target) if piece else target.name, ""
        if not isinstance(timed, Untimed):
            kept = self.only_plotted if piece and piece.only_plotted else self.benchmarks
            kept.append(timed)
            line = table.row(timed)
        elif timed.wrong:
            self.wrong.add(target.name)
            line = f"FAIL {name} gets no time: {timed.why}"
        else:
            self.excuses.setdefault(target.name, timed.why)
            line = f"not timed: {name}: {timed.why}" if piece and timed.why else ""
        if line:
            self.last_line = time.monotonic()
            print(line, flush=True)

    def status(self) -> int:
        untimed = sorted(self.excuses.keys() - self.wrong - {each.target for each in self.benchmarks})
        for name in untimed:
            print(f"kernel-verify: cannot time {name}: {self.excuses[name]}", file=sys.stderr)
        if not (self.benchmarks or self.wrong or untimed):
            raise UsageError("nothing was timed: no benchmark has that dtype")
        return exit_status(failed=self.wrong, unjudged=untimed)


def _was_asked_for(old: Benchmark, arguments: argparse.Namespace, jobs: list[Job]) -> bool:
    if not old.target:
        return True
    if (dtypes := jobs[0].options.dtypes) and not any(f"-{dtype}-" in old.name for dtype in dtypes):
        return False
    narrowed = arguments.targets or arguments.backend
    return not narrowed or any(target.name == old.target for job in jobs for target in job.targets)


def _validate(arguments: argparse.Namespace) -> None:
    for name in (arguments.save, arguments.against):
        if name is not None:
            baselines.check_name(name)
    if arguments.plot:
        plot.check_can_plot(arguments.plot)
    require_writable({name: path for name in ("json", "plot") if (path := getattr(arguments, name))})
    if arguments.jobs is not None and arguments.jobs < 1:
        raise UsageError(f"--jobs must be 1 or more, not {arguments.jobs}")


def _conclude(arguments: argparse.Namespace, jobs: list[Job], machine: Machine, gate: Gate | None, log: _Log) -> int:
    for line in table.gap_lines(log.benchmarks):
        print(line, flush=True)
    run, statuses = Timings(machine, tuple(log.benchmarks)), {log.status()}
    if gate and run.benchmarks:
        verdict = gate.verdict(run, lambda old: old.target not in log.wrong and _was_asked_for(old, arguments, jobs))
        statuses.add(announce(verdict))
    if arguments.save and any(statuses):
        print(f"the baseline {arguments.save!r} was not saved, as the run did not pass")
    elif arguments.save:
        write_timings(run, path := baselines.path_of(arguments.save, machine, arguments.baselines))
        print(f"saved {path}")
    if arguments.plot and run.benchmarks:
        plot.draw([*log.benchmarks, *log.only_plotted], machine, arguments.plot)
        print(f"drew {arguments.plot}")
    return exit_status(failed=1 in statuses, unjudged=2 in statuses)


def _run(arguments: argparse.Namespace) -> int:
    sweep.validate(arguments)
    _validate(arguments)
    jobs, log, gate = _jobs(arguments), _Log(), None
    at_once = arguments.jobs or min(len(os.sched_getaffinity(0)), _MOST_DEFAULT_JOBS)
    with timers_for(jobs, log.progress) as timers:
        machine = machine_of(timers[0])
        if arguments.sweep:
            return sweep.run(arguments, timers, at_once, machine)
        if arguments.against:
            baseline = baselines.read_baseline(arguments.against, machine, arguments.baselines)
            gate = Gate(baseline, machine, arguments.threshold, live=True)
        print(table.heading(machine), flush=True)
        for timer in in_waves(timers, at_once, Timer.build):
            for event in timer.events(gate):
                log.add(*event)
                if arguments.json:
                    write_timings(Timings(machine, tuple(log.benchmarks)), arguments.json)
    return _conclude(arguments, jobs, machine, gate, log)
