"""The timing of a grade: each stated workload, with every call judged, beside its problem's standard."""

import statistics
from collections.abc import Iterable, Sequence

from verify.errors import UsageError
from verify.grading.phases import as_called, run_as_stated, timed_workloads, with_signs
from verify.grading.standards import Study
from verify.model.outcome import Readings
from verify.model.plan import Extra
from verify.model.remarks import Reason, Remark, quoted, remark
from verify.report.grade import Speed
from verify.search.explorer import Explorer
from verify.timing.job import PEERS
from verify.timing.standard import Standard, undisturbed
from verify.workers.supervisor import WorkerEnded


def _mean(figures: Iterable[float | None]) -> float | None:
    """Geometric. None if any is missing."""
    listed = list(figures)
    known = [figure for figure in listed if figure is not None]
    if len(known) < len(listed):
        return None
    return statistics.geometric_mean(known) if all(known) else 0.0


def _own_share(readings: Readings) -> float | None:
    total = sum(kernel.seconds for kernel in readings.kernel_times)
    return sum(kernel.seconds for kernel in readings.kernel_times if kernel.is_own) / total if total else None


def _over(seconds: float | None, own: float) -> float | None:
    return None if seconds is None else seconds / own


def speed_of(readings: Sequence[Readings], standards: Sequence[Standard]) -> Speed | Remark:
    """Of the workloads together, or why their times are no result."""
    times = [undisturbed(each.call_seconds) for each in readings]
    timed = list(zip(times, standards, strict=True))
    for seconds, standard in timed:
        if not seconds > standard.least:
            return remark(Reason.IMPOSSIBLY_FAST, seconds * 1e6, standard.least * 1e6)
    return Speed(
        statistics.geometric_mean(times),
        {peer: _mean(_over(standard.peers[peer], seconds) for seconds, standard in timed) for peer in PEERS},
        _mean(_over(standard.at_the_ceiling, seconds) for seconds, standard in timed),
        _mean(map(_own_share, readings)),
        readings[times.index(max(times))].kernel_times,
    )


def timed(explorer: Explorer, signed: list[str], study: Study) -> Speed | Remark:
    """A call that goes wrong while it is timed is a finding like any other."""
    readings = []
    for stated in timed_workloads(explorer):
        outcome = stated.outcomes[-1]
        if not outcome.readings.call_seconds:  # the first was timed along with its refills
            outcome = run_as_stated(explorer, stated, with_signs(as_called(stated), signed).adding(Extra.TIMED))
        if not outcome.readings.call_seconds or outcome.failures:
            return remark(Reason.NOT_TIMED, outcome.why or remark(Reason.BEHIND_A_FINDING))
        readings.append(outcome.readings)
    try:
        return speed_of(readings, study.standards())
    except (WorkerEnded, UsageError, RuntimeError) as error:
        last_line = str(error).strip().rpartition("\n")[2]
        return remark(Reason.NOT_TIMED, quoted(f"its reference could not be: {last_line}"))
