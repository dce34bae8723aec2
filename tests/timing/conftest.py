import json

import pytest

from verify.cli import main
from verify.timing.timings import stats_of


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command line, in a folder of its own. Returns the exit status and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        status = main(list(map(str, words)))
        return status, "".join(capsys.readouterr())

    return call


@pytest.fixture
def timings_file(tmp_path):
    """Writes pytest-benchmark's JSON for the given medians. `spread` is the share of each that its samples span."""

    def write(name, medians, spread=0.002, gpu=None, info=None):
        benchmarks = [
            {
                "name": key,
                "fullname": f"test_speed.py::{key}",
                "extra_info": info or {},
                "stats": stats_of(median * (1 + spread * step / 10) for step in range(-5, 6)),
            }
            for key, median in medians.items()
        ]
        path = tmp_path / name
        path.write_text(json.dumps({"machine_info": {"gpu": gpu} if gpu else {}, "benchmarks": benchmarks}))
        return path

    return write
