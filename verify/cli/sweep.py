"""`kernel-verify bench --sweep`."""

import argparse
import contextlib
import itertools
import random
import sys
import time
from collections.abc import Sequence
from dataclasses import replace

from verify.cli.compare import exit_status
from verify.errors import UsageError
from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.timing.job import Job, Untimed
from verify.timing.session import Timer, in_waves
from verify.timing.sweep import drawing, results
from verify.timing.sweep.results import Swept
from verify.timing.sweep.search import Sample, Sweep
from verify.timing.timings import EMULATED, Machine

SECONDS = 60.0
_MOST_SHAPES = 2000  # of one target
_MOST_UNTIMED = 30  # while no shape has got a time
_REHEARSED, _REHEARSING = 16, 0.2  # shapes of a target; at most this share of its time
_GRACE = 1.5  # a slow shape may take a target so far past its share, to find the cause


def validate(arguments: argparse.Namespace) -> None:
    if not arguments.sweep:
        if arguments.time is not None or arguments.seed is not None:
            raise UsageError("--time and --seed go with --sweep")
        return
    for name in ("save", "against", "size"):
        if getattr(arguments, name) is not None:
            raise UsageError(f"--{name} does not go with --sweep, which draws its own shapes")
    if arguments.time is not None and not 0 < arguments.time < 1e9:
        raise UsageError(f"--time is a number of seconds above 0, not {arguments.time}")


def _dtypes(signature: Signature, job: Job) -> Sequence[str]:
    """Models seldom run in float64."""
    usual = [dtype for dtype in signature.dtypes if dtype != "float64"]
    return signature.dtypes if job.options.dtypes else usual or signature.dtypes


def _rehearse(timer: Timer, room: drawing.Room, seed: int, until: float) -> None:
    """Compiles for the first shapes. Whatever goes wrong here goes wrong again when it is timed."""
    with contextlib.suppress(Untimed):
        signature = timer.load()
        cases = drawing.realistic_cases(signature, _dtypes(signature, timer.job), room, seed)
        for case in itertools.islice(cases, _REHEARSED):
            if time.monotonic() > until:
                return
            try:
                timer.ask("rehearse", case)
            except Untimed as untimed:
                if untimed.wrong or timer.cancelled:
                    return


def _sweep(timer: Timer, swept: Swept, room: drawing.Room, seconds: float, seed: int) -> None:
    def timed(case: Case) -> Sample | None:
        try:
            return timer.ask("beside_reference", case)
        except Untimed as untimed:
            if untimed.wrong:
                raise Untimed(f"{untimed.why} (at {case.sizes}, in {case.dtype})", wrong=True) from None
            swept.untimed.append(untimed.why)
            return None

    try:
        signature, began = timer.load(), time.monotonic()

        def within(share: float) -> bool:
            return time.monotonic() - began < share * seconds

        dtypes, seen = _dtypes(signature, timer.job), set[Case]()
        swept.sweep = Sweep(signature, dtypes, room, timed, lambda: within(_GRACE))
        for case in itertools.islice(drawing.realistic_cases(signature, dtypes, room, seed), _MOST_SHAPES):
            if (unseeded := replace(case, seed=0)) not in seen:
                seen.add(unseeded)
                swept.sweep.take(case)
            if swept.samples and not within(1):
                return
            if not swept.samples and len(swept.untimed) >= _MOST_UNTIMED:
                return
    except Untimed as untimed:
        reasons = swept.wrong if untimed.wrong else swept.untimed
        reasons.append(untimed.why)


def _sweep_all(
    arguments: argparse.Namespace, timers: Sequence[Timer], at_once: int, machine: Machine, seed: int
) -> list[Swept]:
    room, title = drawing.ON_A_GPU, machine.gpu
    if machine.gpu == EMULATED:
        room, title = drawing.EMULATED, "No GPU: small sizes, emulated. These times say nothing of a GPU's"
    print(f"{title}. Forward passes beside torch eager, seed {seed}.", flush=True)
    done, deadline = list[Swept](), time.monotonic() + (arguments.time or SECONDS)

    def share() -> float:
        return (deadline - time.monotonic()) / (len(timers) - len(done))

    def rehearse(timer: Timer) -> None:
        in_its_wave = min(at_once, len(timers) - len(done))
        _rehearse(timer, room, seed, until=time.monotonic() + _REHEARSING * in_its_wave * share())

    for timer in in_waves(timers, at_once, rehearse):
        seconds = share()
        done.append(swept := Swept(timer.job.target.name))
        try:
            _sweep(timer, swept, room, seconds, seed)
        finally:
            for line in results.lines_of(swept):
                print(line, flush=True)
            if arguments.json:
                results.write_json(done, machine, seed, arguments.json)
    return done


def run(arguments: argparse.Namespace, timers: Sequence[Timer], at_once: int, machine: Machine) -> int:
    seed = random.randrange(10_000) if arguments.seed is None else arguments.seed
    done, targets = _sweep_all(arguments, timers, at_once, machine, seed), [timer.job.target for timer in timers]
    for backend in dict.fromkeys(target.backend for target in targets if target.op):
        own = [swept for target, swept in zip(targets, done, strict=True) if target.backend == backend]
        if len(own) > 1 and (mean := results.overall_mean(own)):
            print(f"{backend}: {mean:.2f}× torch's speed (the geometric mean of {len(own)} ops)")
    if arguments.plot and any(swept.samples for swept in done):
        results.draw(done, machine, arguments.plot)
        print(f"drew {arguments.plot}")
    timeless = [swept for swept in done if not swept.samples and not swept.wrong]
    for swept in timeless:
        print(f"kernel-verify: cannot time {swept.name}: {swept.untimed[0]}", file=sys.stderr)
    return exit_status(failed=any(swept.wrong for swept in done), unjudged=timeless)
