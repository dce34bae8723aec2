"""The timing of a grade. With no GPU it runs on the host's clock, whose figures mean nothing."""

import json
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import DeviceType

from verify.checks.call_clock import attributed
from verify.grading.grader import grade_with
from verify.grading.speed import speed_of
from verify.grading.standards import _content, problem_target
from verify.grading.worker import GradingWorker
from verify.model.options import Options
from verify.model.outcome import KernelTime, Readings
from verify.model.reach import Reach
from verify.model.remarks import Reason
from verify.problem.targets import file_target
from verify.timing.peers import copy_rate, least_seconds
from verify.timing.standard import Standard


def timed(solution, problem):
    with GradingWorker(file_target(str(solution), str(problem)), Options(seed=0, fail_on=Reach.STATED)) as worker:
        return grade_with(worker, wants_a_time=True)


def test_the_peers_are_timed_once_and_away_from_the_solution(files, tmp_path):
    (log := tmp_path / "log").touch()
    note = f"print('%s', file=open({str(log)!r}, 'a'))\n"
    solution, problem = files("return times(x)", top=note % "solution")
    problem.write_text(problem.read_text() + note % "problem")
    grades = [timed(solution, problem) for _ in range(2)]
    assert all(grade.microseconds > 0 and grade.speedup["eager"] > 0 for grade in grades), grades[0].feedback
    assert grades[0].speedup["eager"] * grades[0].microseconds == pytest.approx(
        grades[1].speedup["eager"] * grades[1].microseconds
    )
    assert "× eager" in grades[0].feedback
    assert sorted(log.read_text().split()) == ["problem"] * 3 + ["solution"] * 2


def test_timed_calls_are_judged(files):
    """They follow ten others on the same tensors."""
    body = """
        kept["same"] = kept["same"] + 1 if kept.get("x") is x else 0
        kept["x"] = x
        return times(x, 3 if kept["same"] > 20 else 2)
        """
    grade = timed(*files(body))
    assert ([finding.id for finding in grade.findings], grade.microseconds) == (["state:earlier-calls"], None)


def test_timed_values_do_not_follow_from_the_seed(files, tmp_path):
    log = tmp_path / "log"
    paths = files(f"print(float(x.sum()), file=open({str(log)!r}, 'a'))\nreturn times(x)")
    runs = []
    for _ in range(2):
        log.write_text("")
        assert timed(*paths)
        runs.append(log.read_text().split())
    assert runs[0][:15] == runs[1][:15]
    assert len({*runs[0]} - {*runs[1]}) == 12


def test_workloads_give_geometric_means():
    kernels = KernelTime("mine", 3.0, True), KernelTime("theirs", 1.0, False)
    readings = [
        Readings(call_seconds=(1.0, 1.0, 9.0), kernel_times=kernels),
        Readings(call_seconds=(4.0,), kernel_times=kernels),
    ]
    standards = [Standard({"eager": 2.0, "compile": None}, 0.5), Standard({"eager": 32.0, "compile": 4.0}, 2.0)]
    speed = speed_of(readings, standards)
    assert (speed.seconds, speed.ceiling, speed.own_share) == pytest.approx((2, 0.5, 0.75))
    assert speed.speedup == {"eager": pytest.approx(4), "compile": None}


def test_a_time_under_the_physical_limit_is_no_result():
    standard = Standard({"eager": 2.0, "compile": 2.0}, least=1.0)
    assert speed_of([Readings(call_seconds=(0.9,))], [standard]).reason is Reason.IMPOSSIBLY_FAST


def test_inputs_count_towards_the_limit_only_if_torch_reads_them():
    assert least_seconds(read=900, written=400, cached=100, rate=100, eager=13) == 8
    assert least_seconds(read=900, written=400, cached=100, rate=100, eager=5) == 2


def test_a_kernel_is_its_own_unless_torch_launched_it():
    def on_the_card(name, microseconds):
        span = SimpleNamespace(elapsed_us=lambda: microseconds)
        return SimpleNamespace(device_type=DeviceType.CUDA, name=name, time_range=span)

    product = SimpleNamespace(device_type=DeviceType.CPU, name="aten::mm", kernels=[on_the_card("gemm", 5)])
    events = [product, *map(on_the_card, ["gemm", "mine", "mine", "void at::native::add"], [5, 4, 4, 1])]
    assert [(each.name, each.is_own) for each in attributed(events)] == [
        ("mine", True),
        ("gemm", False),
        ("void at::native::add", False),
    ]


def test_a_later_solution_is_spared_the_oracle_unless_it_is_wrong(files, tmp_path):
    (log := tmp_path / "log").touch()
    top = f"""
    from verify.oracle.witnesses.traced import Traced
    exact = Traced.exact
    Traced.exact = lambda *args: print("asked", file=open({str(log)!r}, "a")) or exact(*args)
    """
    dear = {"inputs": "torch.rand(4100, 1024)" if torch.cuda.is_available() else "torch.rand(520, 512)"}
    assert timed(*files("return times(x)", **dear))
    grade = timed(*files("return times(x)", top, **dear))
    assert grade and grade.resolution["float32"] < 1e-5 and not log.read_text()
    assert timed(*files("return times(x, 2.0001)", top, **dear)).verdict == "fail" and log.read_text()


def test_a_compiled_module_is_timed(tmp_path):
    (path := tmp_path / "both.py").write_text("""
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(4, 4, 3)
    def forward(self, x):
        return self.conv(x).relu()

ModelNew = Model

def get_inputs():
    return [torch.randn(2, 4, 8, 8)]
""")
    with GradingWorker(file_target(str(path), ""), Options(seed=0, fail_on=Reach.STATED, allow_torch=True)) as worker:
        assert grade_with(worker, wants_a_time=True).speedup["compile"] > 0


MATMUL = """
@triton.jit
def product(out, x, PRECISION: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 64)
    block = tl.load(x + rows[:, None] * 64 + columns)
    first = tl.load(x + columns[:, None] * 64 + columns)
    tl.store(out + rows[:, None] * 64 + columns, tl.dot(block, first, input_precision=PRECISION))
"""


@pytest.mark.parametrize(("ending", "finding"), [("", "values:tf32"), (" * 1.02", "values:unexplained")])
def test_a_dear_fault_is_confirmed_at_the_stated_size_and_not_shrunk(files, ending, finding):
    rows = 65600 if torch.cuda.is_available() else 4160
    body = f"out = torch.empty_like(x)\nproduct[(len(x) // 64,)](out, x, 'tf32')\nreturn out{ending}"
    grade = timed(*files(body, MATMUL, result="x @ x[:64]", inputs=f"torch.rand({rows}, 64)"))
    assert [each.id for each in grade.findings] == [finding]
    assert f"({rows}, 64)" in grade.feedback and ("kernel-verify check" in grade.feedback) == bool(ending)


GPU_MODE = """
import torch

def generate_input(n: int, seed: int):
    return torch.randn(n, device="cuda", generator=torch.Generator(device="cuda").manual_seed(seed))

def ref_kernel(x):
    return 2 * x
"""


def gpu_mode(folder, source):
    (folder / "reference.py").write_text(GPU_MODE)
    (folder / "task.yml").write_text("tests: [{n: 9, seed: 1}]\nbenchmarks: [{n: 40, seed: 2}, {n: 2000, seed: 3}]")
    (folder / "submission.py").write_text(f"{source}\ncustom_kernel = times")
    return folder / "submission.py", folder / "reference.py"


def sol_execbench(folder, source):
    vector, axes = {"shape": ["n"], "dtype": "float32"}, {"n": {"type": "var"}}
    definition = {"name": "double", "axes": axes, "inputs": {"x": vector}, "outputs": {"y": vector}}
    (folder / "definition.json").write_text(json.dumps(definition | {"reference": "def run(x): return 2 * x"}))
    lines = [{"uuid": str(n), "axes": {"n": n}, "inputs": {"x": {"type": "random"}}} for n in (270_000, 280_000)]
    (folder / "workload.jsonl").write_text("\n".join(map(json.dumps, lines)))
    spec = {"languages": ["triton"], "entry_point": "main.py::times", "destination_passing_style": False}
    solution = {"name": "mine", "definition": "double", "spec": spec}
    (folder / "solution.json").write_text(json.dumps(solution | {"sources": [{"path": "main.py", "content": source}]}))
    return folder / "solution.json", folder


@pytest.mark.parametrize("pose", [gpu_mode, sol_execbench])
def test_each_workload_of_the_other_formats_is_timed(files, tmp_path_factory, pose):
    source = files("return x")[0].read_text().partition("class ModelNew")[0]
    grade = timed(*pose(tmp_path_factory.mktemp("posed"), source))
    assert grade and grade.speedup["eager"] > 0, grade.feedback


def test_a_problem_is_known_by_its_own_files_and_not_by_the_solutions_beside_it(files, tmp_path):
    solution, problem = files("return times(x)")
    problem.write_text(f"from helper import FACTOR\n{problem.read_text()}")
    posed, keys = problem_target(file_target(str(solution), str(problem))), []
    for factor, other in [(2, ""), (2, "# another solution"), (3, "")]:
        (tmp_path / "helper.py").write_text(f"FACTOR = {factor}")
        solution.write_text(other)
        keys.append(_content(posed))
    assert keys[0] == keys[1] != keys[2]


def test_a_peer_that_once_runs_out_of_memory_is_timed_again(files, tmp_path):
    solution, problem = files("return times(x)", result="short_of_memory_once(x)")
    problem.write_text(f"""{problem.read_text()}
import os, sys

@torch.compiler.disable
def short_of_memory_once(x):
    if "verify.timing.peers" in sys.modules and not os.path.exists({str(tmp_path / "was")!r}):
        os.mkdir({str(tmp_path / "was")!r})
        raise torch.OutOfMemoryError("CUDA out of memory")
    return 2 * x
""")
    grade = timed(solution, problem)
    assert (tmp_path / "was").exists() and grade.speedup["eager"] > 0, grade.feedback


def test_a_copy_that_was_disturbed_does_not_lower_the_cards_limit():
    h200 = SimpleNamespace(memory_clock_rate=3_201_000, memory_bus_width=6144)
    assert copy_rate(4.3e12, h200) == 4.3e12
    assert copy_rate(1.1e12, h200) == pytest.approx(3.93e12, rel=0.01)
