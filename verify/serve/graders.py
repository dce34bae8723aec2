"""Where submissions are graded: on this machine, or on a Ray cluster."""

import contextlib
import queue
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from verify.batch.cluster import calls_on_ray
from verify.batch.gpus import worker_environments
from verify.batch.run import default_jobs
from verify.errors import UsageError
from verify.model.options import Options
from verify.serve.submissions import Submission, graded, no_grade


@dataclass(frozen=True)
class Graders:
    count: int  # how many threads may call `grade` at a time
    grade: Callable[[Submission], dict[str, Any]]


def _here(options: Options, count: int) -> Graders:
    idle: queue.SimpleQueue[dict[str, str]] = queue.SimpleQueue()
    for environment in worker_environments(count):
        idle.put(environment)

    def grade(submission: Submission) -> dict[str, Any]:
        environment = idle.get()
        try:
            return graded(submission, options, environment)
        finally:
            idle.put(environment)

    return Graders(count, grade)


@contextlib.contextmanager
def graders_for(options: Options, jobs: int | None, ray: str) -> Iterator[Graders]:
    if not ray:
        yield _here(options, jobs or default_jobs())
        return
    with calls_on_ray(graded, ray, jobs) as (call, room):

        def grade(submission: Submission) -> dict[str, Any]:
            try:
                return call(submission, options, {})
            except UsageError as error:
                return no_grade(submission, str(error))

        yield Graders(jobs or room, grade)
