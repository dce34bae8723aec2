"""A seeded minute of the scoreboard. `board.py` runs more."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("first", "with_inductor"), [(0, 1), (200, 0)])
def test_no_sound_variant_fails_and_the_planted_faults_do(first, with_inductor):
    options = ["--first", str(first), "--problems", "200", "--inductor", str(with_inductor)]
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("board.py"), *options], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "0 false alarms in " in run.stdout
