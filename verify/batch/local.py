"""Runs jobs on this machine. Each thread here sees to one worker process at a time, itself or through a crew."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Generator, Mapping, Sequence

from verify.batch import crew
from verify.batch.gpus import worker_environments
from verify.batch.jobs import Job, carry_out
from verify.engine import Progress, Show
from verify.report.model import SubjectReport
from verify.workers.processes import stop_servers

Results = Generator[tuple[Job, SubjectReport], None, None]
CarryOut = Callable[[Job, Show, Mapping[str, str]], SubjectReport]


class _Cancelled(BaseException):
    pass


def _hands(count: int, crews: contextlib.ExitStack) -> list[CarryOut]:
    hands: list[CarryOut] = [carry_out] * min(count, crew.SIZE)
    while len(hands) < count:
        channels = crews.enter_context(crew.crew(min(count - len(hands), crew.SIZE)))
        hands += [functools.partial(crew.delegate, channel) for channel in channels]
    return hands


def run_locally(jobs: Sequence[Job], workers: int, show: Callable[[str, Progress], None]) -> Results:
    """Results as they come. Closing the generator ends every worker."""
    waiting, taking, cancelled = iter(jobs), threading.Lock(), threading.Event()
    ended: queue.Queue[tuple[Job, SubjectReport] | BaseException] = queue.Queue(maxsize=workers)

    def show_unless_cancelled(name: str, progress: Progress) -> None:
        if cancelled.is_set():
            raise _Cancelled
        show(name, progress)

    def take() -> Job | None:
        with taking:
            return next(waiting, None)

    def next_ended(seconds: float) -> tuple[Job, SubjectReport] | BaseException | None:
        try:
            return ended.get(timeout=seconds)
        except queue.Empty:
            return None

    def steer(hand: CarryOut, environment: Mapping[str, str]) -> None:
        try:
            while not cancelled.is_set() and (job := take()):
                ended.put((job, hand(job, functools.partial(show_unless_cancelled, job.target.name), environment)))
        except BaseException as error:
            ended.put(error)

    environments, crews = worker_environments(min(workers, len(jobs))), contextlib.ExitStack()
    threads: list[threading.Thread] = []
    try:
        # Grades need little steering, and share their problem's standard only within a process.
        are_grades = all(job.is_a_grade for job in jobs)
        hands: list[CarryOut] = [carry_out] * len(environments) if are_grades else _hands(len(environments), crews)
        for post in zip(hands, environments, strict=True):
            threads.append(threading.Thread(target=steer, args=post, daemon=True))
            threads[-1].start()
        for _ in jobs:
            # In short waits: Ctrl-C may be delivered to another thread, and would not end an endless one.
            while (result := next_ended(0.2)) is None:
                pass
            if isinstance(result, BaseException):
                raise result
            yield result
    except BaseException:
        cancelled.set()
        crews.close()
        for thread in threads:
            while thread.is_alive():  # again and again, as a thread that loses its worker starts another
                stop_servers()
                next_ended(0)
                thread.join(0.05)
        raise
    crews.close()
