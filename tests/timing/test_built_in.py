"""Every op, backend, size and pass as a benchmark. Plain `pytest` runs one op, to show that they work."""

import functools

import pytest

from verify.cli.targets import builtin_targets
from verify.ops import op_names
from verify.timing import tasks
from verify.timing.job import PEERS, Job, Untimed
from verify.workers.host import Host

ASKS_FOR_TIMES = ("benchmark_only", "benchmark_json", "benchmark_save", "verify_save", "verify_against")


@functools.cache
def host_of(job):
    host = Host()
    host.load(job.target, job.options)
    return host


def pytest_generate_tests(metafunc):
    wants_times = any(map(metafunc.config.getoption, ASKS_FOR_TIMES))
    ops, peers = (op_names(), PEERS) if wants_times else (["relu"], ("eager",))
    jobs = [Job((target,), peers=peers) for target in builtin_targets(ops, None)]
    benchmarks = [
        pytest.param(job, piece, id=piece.name(job.target), marks=pytest.mark.verify_backend(job.target.backend))
        for job in jobs
        for piece in host_of(job).stage("verify.timing.tasks:pieces", job)
    ]
    metafunc.parametrize(("job", "piece"), benchmarks)


@pytest.fixture(scope="module", autouse=True)
def _memory_given_back():
    yield
    tasks.release()


def test_speed(kernel_benchmark, job, piece):
    try:
        kernel_benchmark.record(lambda: host_of(job).stage("verify.timing.tasks:time", job, piece, job.target))
    except Untimed as untimed:
        if untimed.why:
            raise
        pytest.skip(f"{job.target.op} has no gradient")
    assert kernel_benchmark.extra_info["bytes"] > 0
    assert kernel_benchmark.extra_info["eager"]["seconds"] > 0
