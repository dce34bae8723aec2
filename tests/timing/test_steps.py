"""The whole steps of the decoder."""

import pytest
import torch

import kernels_triton
from verify.cli.targets import builtin_targets
from verify.timing import steps, table
from verify.timing.job import DECODER, Job, Untimed
from verify.timing.timings import Benchmark, read_timings, stats_of

JOB = Job(tuple(builtin_targets([DECODER], ["triton"])), peers=("eager",))


def test_both_steps_are_timed_beside_eager(run, tmp_path):
    status, printed = run("bench", "triton:decoder", "--peers", "eager", "--json", "steps.json")
    assert status == 0, printed
    benchmarks = read_timings(tmp_path / "steps.json").benchmarks
    assert [each.name.rpartition("-")[2] for each in benchmarks] == ["training", "decoding"]
    assert all(each.name in printed and each.info["eager"]["seconds"] > 0 for each in benchmarks)


@pytest.mark.parametrize("piece", steps.pieces(JOB), ids=lambda piece: piece.label)
def test_a_model_with_a_wrong_op_gets_no_time(monkeypatch, piece):
    monkeypatch.setattr(kernels_triton, "swiglu", lambda gate, up: torch.relu(gate) * up)
    timed = steps.time(JOB, piece, JOB.targets[0])
    assert isinstance(timed, Untimed)
    assert timed.wrong
    assert "of its norm" in timed.why


def test_the_compiled_peer_takes_the_same_steps(monkeypatch):
    compile = torch.compile
    monkeypatch.setattr(torch, "compile", lambda step, **options: compile(step, backend="eager", fullgraph=True))
    for piece in steps.pieces(JOB):
        eager, compiled = (steps._step_of(steps._torch_model(), piece, compiled)() for compiled in (False, True))
        torch.testing.assert_close(compiled, eager)


def test_a_row_names_the_wall_clock():
    row = table.row(Benchmark("step", stats_of([2e-3]), {"clock": "wall", "eager": {"seconds": 3e-3}}))
    assert row.split() == ["step", "2.00", "ms", "3.00", "ms", "1.50×", "(by", "the", "wall", "clock)"]


def test_it_has_no_shapes_to_sweep(run):
    status, printed = run("bench", "decoder", "--sweep")
    assert status == 2
    assert "takes no --sweep" in printed
