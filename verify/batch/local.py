"""Runs jobs on this machine. Each thread here steers one worker process at a time."""

import functools
import queue
import threading
from collections.abc import Callable, Generator, Mapping, Sequence

from verify.batch.gpus import worker_environments
from verify.batch.jobs import Job, carry_out
from verify.engine import Progress
from verify.runner.processes import stop_servers
from verify.search.results import SubjectReport

Results = Generator[tuple[Job, SubjectReport], None, None]


class _Cancelled(BaseException):
    pass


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

    def steer(environment: Mapping[str, str]) -> None:
        try:
            while not cancelled.is_set() and (job := take()):
                ended.put((job, carry_out(job, functools.partial(show_unless_cancelled, job.target.name), environment)))
        except BaseException as error:
            ended.put(error)

    environments = worker_environments(min(workers, len(jobs)))
    threads = [threading.Thread(target=steer, args=(environment,), daemon=True) for environment in environments]
    try:
        for thread in threads:
            thread.start()
        for _ in jobs:
            # In short waits: Ctrl-C may be delivered to another thread, and would not end an endless one.
            while (result := next_ended(0.2)) is None:
                pass
            if isinstance(result, BaseException):
                raise result
            yield result
    except BaseException:
        cancelled.set()
        for thread in threads:
            while thread.is_alive():  # again and again, as a thread that loses its worker starts another
                stop_servers()
                next_ended(0)
                thread.join(0.05)
        raise
