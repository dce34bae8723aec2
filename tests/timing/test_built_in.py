"""Every op, backend, size and pass as a benchmark. Plain `pytest` runs one op, to show that they work."""

import pytest

from verify.cli.targets import builtin_targets
from verify.ops import op_names
from verify.timing import tasks
from verify.timing.job import Job, Untimed

ASKS_FOR_TIMES = ("benchmark_only", "benchmark_json", "benchmark_save", "verify_save", "verify_against")


def pytest_generate_tests(metafunc):
    if any(map(metafunc.config.getoption, ASKS_FOR_TIMES)):
        jobs = [Job(tuple(builtin_targets([op], None))) for op in op_names()]
    else:
        jobs = [Job(tuple(builtin_targets(["relu"], None)), peers=("eager",))]
    benchmarks = [
        pytest.param(job, piece, target, id=piece.name(target), marks=pytest.mark.verify_backend(target.backend))
        for job in jobs
        for piece in tasks.pieces(job)
        for target in job.targets
    ]
    metafunc.parametrize(("job", "piece", "target"), benchmarks)


@pytest.fixture(scope="module", autouse=True)
def _memory_given_back():
    yield
    tasks.release()


def test_speed(kernel_benchmark, job, piece, target):
    try:
        kernel_benchmark.record(lambda: tasks.benchmark(job, piece, target))
    except Untimed as untimed:
        if untimed.why:
            raise
        pytest.skip(f"{target.op} has no gradient")
    assert kernel_benchmark.extra_info["bytes"] > 0
    assert kernel_benchmark.extra_info["eager"]["seconds"] > 0
