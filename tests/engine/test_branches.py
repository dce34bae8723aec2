"""The branches that no case reached."""

import json

import pytest

from verify.cli import main
from verify.model.symptoms import Check

pytestmark = pytest.mark.no_gpu

TRITON = """
import triton, triton.language as tl

@triton.jit
def scaled(x, BY_ADDING: tl.constexpr):
    return x + x if BY_ADDING else 2 * x

@triton.jit
def double(out, x, n, HAS_BIAS: tl.constexpr, IS_EVEN: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    if IS_EVEN:
        y = tl.load(x + i)
    else:
        y = tl.load(x + i, i < n, 0)
    if HAS_BIAS:  # <b>
        y += 1
    if n < -5:
        tl.store(out, 0.0)
    if tl.program_id(0) > 0:
        tl.debug_barrier()
    tl.store(out + i, scaled(y, True), i < n)

def kernel(x):
    out, n = x.new_empty(x.shape), x.numel()
    double[(triton.cdiv(n, 64),)](out, x.contiguous(), n, False, n % 64 == 0)
    return out
"""
CUDA = """
#include <kernel_verify/launcher.h>
template <bool HasBias>
__global__ void twice(float* out, const float* x, long n) {
  constexpr int two = [] { if (HasBias) return 3; return 2; }();
  long i = blockIdx.x * 64L + threadIdx.x;
  if (i >= n) return;
  if constexpr (HasBias) out[i] = 1;
  if (n < -5) out[0] = 0;
  out[i] = two * x[i];
}
static void double_it(float* out, const float* x, int64_t n) {
  if (n) twice<false><<<(n + 63) / 64, 64>>>(out, x, n);
}
KV_EXPORT(double_it)
"""
CALLING_CUDA = """
from pathlib import Path
from verify.modes.cuda import library

double_it = library.load(Path(__file__).with_name("twice.cu")).launcher("double_it", "PPq")

def kernel(x):
    out, x = x.new_empty(x.shape), x.contiguous()
    double_it(out.data_ptr(), x.data_ptr(), x.numel())
    return out
"""
BY_WARPS = """
import triton, triton.language as tl

@triton.autotune([triton.Config({{}}, num_warps=warps) for warps in (4, 8)], key=[])
@triton.jit
def double(out, x, n):
    i = tl.program_id(0).to(tl.int64) * 64 + tl.arange(0, 64)
    tl.store(out + i, tl.load(x + i, i < n, 0) * {factor}, i < n)

def kernel(x):
    out = x.new_empty(x.shape)
    double[(triton.cdiv(x.numel(), 64),)](out, x.contiguous(), x.numel())
    return out
"""


def test_tritons_are_listed_and_shown_on_their_source(kernel_file, tmp_path, capsys):
    page, data = tmp_path / "report.html", tmp_path / "report.json"
    command = ["check", str(kernel_file(TRITON)), "--examples", "40", "--fail-on", "ordinary", "--seed", "0"]
    assert main([*command, "--html", str(page), "--json", str(data)]) == 0
    assert [line.strip() for line in capsys.readouterr().out.splitlines() if "not reached" in line] == [
        "not reached: my ops.py:19: never true: if HAS_BIAS: # <b>",
        "not reached: my ops.py:21: never true: if n < -5:",
        "not reached: my ops.py:10: never false: return x + x if BY_ADDING else 2 * x",
    ]
    assert len(json.loads(data.read_text())["subjects"][0]["unreached"]) == 3
    html = page.read_text()
    assert '<tr class="missed"><th>19</th><td><code>    if HAS_BIAS:  # &lt;b&gt;</code> <b>never true</b>' in html
    assert html.count("y += 1") == 1, "two branches that lie close share their lines"


def test_cudas_are_listed(check_source, tmp_path):
    (tmp_path / "twice.cu").write_text(CUDA)
    subject = check_source(CALLING_CUDA, examples=20, skip=(Check.STREAMS,))
    assert subject.verdict == "pass", subject
    assert [(each.where, each.missed) for each in subject.unreached] == [
        ("twice.cu:8", "never true"),
        ("twice.cu:9", "never true"),
    ]
    assert subject.unreached[0].line == "  if constexpr (HasBias) out[i] = 1;\n"


@pytest.mark.parametrize(("factor", "verdict"), [("2", "pass"), ("(tl.extra.cuda.num_warps() // 2)", "fail")])
def test_configs_share_their_code_unless_it_reads_its_warps(check_source, factor, verdict):
    assert check_source(BY_WARPS.format(factor=factor), examples=20).verdict == verdict
