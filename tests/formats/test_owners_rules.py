"""Each format is read as the tools of its owners read it."""

import json
from unittest import mock

import pytest
import torch

import verify
from verify.errors import UsageError
from verify.problem.formats.arithmetic import expression_of
from verify.problem.formats.flashinfer_rules import PACKED_KEYS, comparison_for
from verify.problem.formats.problem_files import ProblemDefinition, read_solution
from verify.problem.formats.solution_sources import entry_point, sources_of
from verify.problem.formats.task_files import modules_of, read_task

KERNELBENCH = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(width, width))
    def forward(self, x, mask, labels):
        return (x @ self.table) * mask + self.table[labels]

class ModelNew(Model):
    def forward(self, x, mask, labels):
        assert x.dtype == mask.dtype == self.table.dtype == torch.{dtype} and labels.dtype == torch.int64
        assert set(mask.unique().tolist()) <= {{0, 1}}
        return super().forward(x, mask, labels)

def get_init_inputs():
    return [{width}]

def get_inputs():
    return [torch.rand(4, {width}), torch.rand(4, {width}) > 0.5, torch.randint(0, 4, (4,))]
"""


@pytest.mark.parametrize(("dtype", "width"), [(None, 16), ("float16", 16), ("bfloat16", 1056)])
def test_kernelbench_casts_whatever_its_reference_then_takes(tmp_path, dtype, width):
    (path := tmp_path / "masked.py").write_text(KERNELBENCH.format(dtype=dtype or "float32", width=width))
    report = verify.check_file(path, dtypes=dtype, allow_torch=True, fail_on="stated")
    assert report, report


EIGH = """
import torch
from utils import TOLERANCE

def generate_input(n: int, seed: int):
    a = torch.randn(n, n, device="cuda", generator=torch.Generator(device="cuda").manual_seed(seed))
    return a + a.T

def ref_kernel(a):
    return torch.linalg.eigh(a)[::-1]

def check_implementation(a, output):
    vectors, values = output
    residual = (vectors * values) @ vectors.T - a
    return bool(residual.norm() <= TOLERANCE * a.norm()), "the residual is too large"
"""
PREFIX_SUM = """
import torch

def generate_input(n: int, seed: int):
    return torch.randn(n, device="cuda", generator=torch.Generator(device="cuda").manual_seed(seed))

def ref_kernel(x):
    return x.double().cumsum(0)

def check_implementation(x, output):
    return "" if {same_dtype} and ((output - ref_kernel(x)).abs() < 0.1).all() else "mismatch"
"""


@pytest.fixture
def submit(tmp_path):
    (folder := tmp_path / "problems/linalg/task").mkdir(parents=True)
    (tmp_path / "problems/other").mkdir()
    (tmp_path / "problems/other/utils.py").write_text("TOLERANCE = 1e-4")
    (folder / "task.yml").write_text(
        "files: [{name: utils.py, source: ../../other/utils.py}]\ntests: [{n: 12, seed: 1}]"
    )

    def grade(reference, result):
        (folder / "reference.py").write_text(reference)
        (folder / "submission.py").write_text(f"import torch\ndef custom_kernel(x):\n    return {result}")
        return verify.grade(folder / "submission.py", allow_torch=True)

    return grade


@pytest.mark.parametrize(("factor", "verdict"), [(-1, "pass"), (0, "fail")])
def test_results_that_are_not_unique_get_the_problems_own_check(submit, factor, verdict):
    grade = submit(EIGH, f"{factor} * torch.linalg.eigh(x)[1], torch.linalg.eigh(x)[0]")
    assert grade.verdict == verdict, grade.feedback
    assert grade or "the residual is too large" in grade.feedback


@pytest.mark.parametrize(
    ("same_dtype", "result", "ids"),
    [
        ("True", "x.cumsum(0)", []),
        ("True", "x.cumsum(0) * 1.001", ["values"]),
        ("output.dtype == torch.float64", "x.cumsum(0)", ["metadata"]),
    ],
)
def test_a_dtype_counts_only_if_the_problems_own_check_minds_it(submit, same_dtype, result, ids):
    grade = submit(PREFIX_SUM.format(same_dtype=same_dtype), result)
    assert ([finding.check for finding in grade.findings], bool(grade)) == (ids, not ids), grade.feedback


def test_a_task_may_not_name_a_file_outside_its_repository(tmp_path):
    (folder := tmp_path / "problems/set/task").mkdir(parents=True)
    (folder / "task.yml").write_text("files: [{name: utils.py, source: ../../../utils.py}]\ntests: [{n: 1}]")
    with pytest.raises(UsageError, match="leaves its folder"):
        modules_of(read_task(folder / "reference.py"), folder / "reference.py")


def test_a_number_needs_no_dot(tmp_path):
    (tmp_path / "task.yml").write_text('tests: [{eps: 1e-5, name: "1e-5", n: 10}]')
    assert read_task(tmp_path / "reference.py").tests == [{"eps": 1e-5, "name": "1e-5", "n": 10}]


@pytest.mark.parametrize("text", ["9**9**9", "1 << 10**12", "n**n**n", "[0] * 10**12", "'a' * 10**12", "(2**99)**99"])
def test_a_vast_expression_is_refused(text):
    with pytest.raises(ValueError, match="cannot be worked out"):
        expression_of(text, ["n"]).value({"n": 99})


def test_an_everyday_one_is_not():
    assert expression_of("2**n + (n << 2) // 3 + (n in (3, 4))", ["n"]).value({"n": 3}) == 13


@pytest.fixture
def solve(tmp_path):
    def grade(definition, sources, code, spec, **keywords):
        line = {"uuid": "one", "axes": {"m": 6}, "inputs": sources}
        spec = {**spec, "entry_point": "main.py::run", "destination_passing_style": False}
        solution = {"name": "mine", "definition": definition["name"], "spec": spec}
        solution["sources"] = [{"path": "main.py", "content": f"import torch\n{code}"}]
        axes = {"m": {"type": "var"}, "n": {"type": "const", "value": 40}}
        files = {"definition.json": {**definition, "axes": axes}, "workload.jsonl": line, "solution.json": solution}
        for name, content in files.items():
            (tmp_path / name).write_text(json.dumps(content))
        return verify.check_file(tmp_path / "solution.json", allow_torch=True, **{"fail_on": "stated", **keywords})

    return grade


MATRIX = {"shape": ["m", "n"], "dtype": "float32"}


def test_custom_inputs_keep_their_strides(solve):
    reference = "import torch\ndef run(x): return 2 * x\n"
    reference += "def make(axes, device): return dict(x=torch.randn(axes['m'], 80, device=device)[:, ::2])"
    definition = {"name": "double", "inputs": {"x": MATRIX}, "outputs": {"y": MATRIX}, "reference": reference}
    code = "def run(x): return 2 * x.as_strided(x.shape, (80, 2))"
    keywords = {"fail_on": "ordinary", "examples": 20}
    report = solve(
        definition | {"custom_inputs_entrypoint": "make"},
        {"x": {"type": "custom"}},
        code,
        {"languages": ["pytorch"]},
        **keywords,
    )
    assert report, report


@pytest.mark.parametrize(("columns", "verdict"), [(1, "pass"), (4, "fail")])
def test_a_low_bit_result_must_match_in_most_elements(solve, columns, verdict):
    definition = {"name": "moe_fp8_block_scale_x", "inputs": {"x": MATRIX}, "outputs": {"y": MATRIX}}
    code = f"def run(x): return 2 * x + (torch.arange(40, device=x.device) < {columns})"
    report = solve(definition | {"reference": "def run(x): return 2 * x"}, {}, code, {"language": "python"})
    assert report.verdict == verdict, report


SAMPLER = """
def run(probs, top_p):
    ordered, order = probs.sort(descending=True)
    return order.gather(1, torch.multinomial(ordered * (ordered.cumsum(1) <= top_p + {more}){shuffle}, 1))[:, 0]
"""


@pytest.mark.parametrize(("more", "verdict"), [(0.04, "pass"), (0.25, "fail")])
def test_a_sampler_may_go_a_little_beyond_the_nucleus(solve, more, verdict):
    inputs = {"probs": MATRIX, "top_p": {"shape": None, "dtype": "float32"}}
    definition = {"name": "top_p_sampling", "op_type": "sampling", "inputs": inputs}
    definition["outputs"] = {"samples": {"shape": ["m"], "dtype": "int64"}}
    definition["reference"] = "import torch" + SAMPLER.format(more=0, shuffle="")
    code = SAMPLER.format(more=more, shuffle=" + 0 * torch.rand_like(probs)")
    report = solve(definition, {"top_p": {"type": "scalar", "value": 0.7}}, code, {"language": "python"})
    assert report.verdict == verdict, report


def test_top_k_indices_are_judged_by_their_scores():
    torch.manual_seed(0)
    names = "q_index_fp8", "k_index_cache_fp8", "weights", "seq_lens", "block_table"
    compare = comparison_for(ProblemDefinition("dsa_topk_indexer_x", {}, dict.fromkeys(names), {}, "reference"))
    query, cache = torch.randn(1, 8, 16).to(torch.float8_e4m3fn), PACKED_KEYS.draw((3, 4, 1, 20))
    inputs = query, cache, torch.rand(1, 8), torch.tensor([6]), torch.tensor([[2, 0]])
    expected = torch.tensor([[8, 9, 1, -1]])
    compare(torch.tensor([[-1, 1, 9, 8]]), expected, *inputs)
    for wrong, complaint in (([8, 9, 0, -1], "score"), ([8, 9, 2, -1], "not in its sequence"), ([8, 9, 1, 1], "twice")):
        with pytest.raises(AssertionError, match=complaint):
            compare(torch.tensor([wrong]), expected, *inputs)


@pytest.mark.parametrize(
    ("result", "verdict"),
    [("2 * x", "pass"), ("2 * x, x.logsumexp(1)", "pass"), ("2 * x, x.amax(1)", "fail"), ("(2.1 * x,)", "fail")],
)
def test_sparse_attention_may_leave_out_its_log_sum_exp(solve, result, verdict):
    outputs = {"y": MATRIX, "lse": {"shape": ["m"], "dtype": "float32"}}
    definition = {"name": "dsa_sparse_attention_x", "inputs": {"x": MATRIX}, "outputs": outputs}
    definition["reference"] = "def run(x): return 2 * x, x.logsumexp(1)"
    report = solve(definition, {}, f"def run(x): return {result}", {"language": "python"})
    assert report.verdict == verdict, report


@pytest.mark.parametrize(
    ("options", "flags"),
    [(None, []), ({}, ["-O3", "--use_fast_math"]), ({"cuda_cflags": ["-O1"]}, ["-O1"]), ({"cuda_cflags": []}, [])],
)
def test_sol_execbench_builds_with_its_own_default_flags(tmp_path, monkeypatch, options, flags):
    spec = {"languages": ["cuda_cpp"], "entry_point": "main.cu::run", "compile_options": options}
    solution = {"name": "mine", "definition": "x", "spec": spec, "sources": [{"path": "main.cu", "content": "//"}]}
    (path := tmp_path / "solution.json").write_text(json.dumps(solution))
    load = mock.Mock()
    monkeypatch.setattr("torch.utils.cpp_extension.load", load)
    entry_point(read := read_solution(path), sources_of(read, path))
    assert load.call_args.kwargs["extra_cuda_cflags"] == flags
