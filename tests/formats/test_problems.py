"""Problems and solutions as SOL-ExecBench and FlashInfer-Bench write them."""

import json

import pytest
import torch
from safetensors.torch import save_file

import verify
from verify.cli import main

DEFINITION = {
    "name": "scale_rows",
    "axes": {
        "m": {"type": "var"},
        "half": {"type": "const", "value": 12},
        "n": {"type": "expr", "expression": "2*half"},
    },
    "inputs": {"x": {"shape": ["m", "n"], "dtype": "float32"}, "factor": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["m", "n"], "dtype": "float32"}},
    "reference": "def run(x, factor):\n    return x * factor\n",
}
TRITON = """
import triton, triton.language as tl

@triton.jit
def scale(x, y, factor, n):
    i = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    tl.store(y + i, tl.load(x + i, i < n, 0) * factor, i < n)

def run(x, factor, y):
    scale[(GRID,)](x.contiguous(), y, factor, x.numel())
"""
TVM_FFI = """
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/c_env_api.h>
#include <tvm/ffi/function.h>

__global__ void scale(const float* x, float* y, float factor) {
  y[blockIdx.x * 24 + threadIdx.x] = x[blockIdx.x * 24 + threadIdx.x] * factor;
}

void run(tvm::ffi::TensorView x, double factor, tvm::ffi::TensorView y) {
  TVM_FFI_ICHECK(x.IsContiguous() && x.device().device_type == kDLCUDA) << "x must be contiguous" << '!';
  const auto stream = static_cast<cudaStream_t>(TVMFFIEnvGetStream(x.device().device_type, x.device().device_id));
  if (x.size(0)) scale<<<x.size(0), 24, 0, stream>>>((const float*)x.data_ptr(), (float*)y.data_ptr(), factor);
}
TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
"""


def workload(rows, x=None):
    inputs = {"x": x or {"type": "random"}, "factor": {"type": "scalar", "value": 1.5}}
    return {"uuid": f"rows-{rows}", "axes": {"m": rows}, "inputs": inputs}


def solution(grid="triton.cdiv(x.numel(), 32)", path="kernel.py"):
    spec = {"languages": ["triton"], "entry_point": f"{path}::run"}
    sources = [{"path": path, "content": TRITON.replace("GRID", grid)}]
    return {"name": "mine", "definition": "scale_rows", "spec": spec, "sources": sources}


def write(path, *documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in documents))
    return path


@pytest.fixture
def problem(tmp_path):
    write(tmp_path / "problem/definition.json", DEFINITION)
    write(tmp_path / "problem/workload.jsonl", workload(4), workload(7))
    return tmp_path / "problem"


def test_a_right_solution_passes_however_its_files_were_saved(problem):
    for path in (write(problem / "solution.json", solution()), problem / "definition.json", problem / "workload.jsonl"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert verify.check_file(problem / "solution.json", problem, examples=60).verdict == "pass"


@pytest.mark.parametrize(("grid", "reach"), [("x.numel() // 32", "stated"), ("6", "ordinary")])
def test_every_workload_is_stated(problem, tmp_path, grid, reach):
    report = verify.check_file(write(tmp_path / "solution.json", solution(grid)), problem, fail_on="ordinary")
    assert report.reach == reach, report


@pytest.mark.no_gpu
def test_a_workload_too_large_to_emulate_is_launched_for_its_bounds(problem):
    write(problem / "workload.jsonl", workload(4), workload(8_000_000))
    file = write(problem / "solution.json", solution())
    assert "--allow-smaller" in verify.check_file(file, fail_on="stated").subjects[0].error
    report = verify.check_file(file, fail_on="stated", allow_smaller=True)
    assert report.verdict == "pass", report
    assert any("too large to emulate" in gap.why for gap in report.not_checked)


def test_a_folder_is_checked_and_one_solution_timed(problem, tmp_path):
    write(problem / "solution_right.json", solution())
    write(problem / "solution_wrong.json", solution("1"))
    assert main(["check", str(problem), "--fail-on", "stated", "--json", str(out := tmp_path / "out.json")]) == 1
    assert sorted(subject["verdict"] for subject in json.loads(out.read_text())["subjects"]) == ["fail", "pass"]
    assert main(["bench", str(problem / "solution_right.json"), "--ref", str(problem)]) == 0


@pytest.fixture
def trace(tmp_path):
    write(tmp_path / "definitions/pointwise/scale_rows.json", DEFINITION)
    stored = workload(5, {"type": "safetensors", "path": "./blob.safetensors", "tensor_key": "x"})
    write(tmp_path / "workloads/scale_rows.jsonl", {"definition": "scale_rows", "workload": stored})
    save_file({"x": torch.linspace(-3, 3, 120).view(5, 24)}, tmp_path / "blob.safetensors")
    spec, sources = {"language": "cuda", "entry_point": "k.cu::run"}, [{"path": "k.cu", "content": TVM_FFI}]
    return write(tmp_path / "solutions/mine.json", solution() | {"spec": spec, "sources": sources})


def test_a_trace_with_stored_inputs_and_a_tvm_ffi_binding(trace):
    pytest.importorskip("tvm_ffi")
    report = verify.check_file(trace, examples=60)
    assert report.verdict == "pass", report
    assert "x must be contiguous" in report.text()


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda at: write(at / "definition.json", {k: v for k, v in DEFINITION.items() if k != "outputs"}), "outputs"),
        (lambda at: (at / "workload.jsonl").write_text(json.dumps(workload(4))[:30]), "workload.jsonl:1"),
        (lambda at: write(at / "workload.jsonl", workload(4) | {"axes": {}}), "lacks m"),
        (lambda at: (at / "definition.json").write_text("version https://git-lfs.github.com/spec/v1\n"), "LFS"),
        (lambda at: write(at / "solution.json", solution(path="../kernel.py")), "'../kernel.py' leaves its folder"),
        (lambda at: write(at / "solution.json", solution() | {"definition": "scale_row"}), "scale_rows"),
    ],
)
def test_a_damaged_file_is_named(problem, capsys, damage, named):
    write(problem / "solution.json", solution())
    damage(problem)
    assert main(["check", str(problem / "solution.json"), "--ref", str(problem)]) == 2
    assert named in "".join(capsys.readouterr())


def test_stored_inputs_that_were_never_pulled(trace):
    (trace.parents[1] / "blob.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "blob.safetensors is a Git LFS pointer" in verify.check_file(trace).subjects[0].error
