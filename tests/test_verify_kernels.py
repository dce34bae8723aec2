"""`pytest --verify-kernels` on a suite that was written for a GPU."""

import pytest

KERNELS = """
import torch, triton, triton.language as tl

@triton.jit
def double(x, out, n, MASKED: tl.constexpr, B: tl.constexpr):
    for start in range(0, n, B):
        i = start + tl.arange(0, B)
        tl.store(out + i, 2 * (tl.load(x + i, i < n, 0) if MASKED else tl.load(x + i)), i < n)

@triton.jit
def last_wins(x, out):
    tl.store(out, tl.load(x + tl.program_id(0)))

@triton.jit
def both_halves(x, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(x + i) + tl.load(x + N + i))

@triton.jit
def where_am_i(out):
    tl.store(out, tl.inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], tl.int32, True, 1))

def doubled(x, masked=True, short=0):
    out = torch.empty_like(x)
    double[(1,)](x, out, len(x) - short, masked, 16)
    return out

def folded(x):
    out = x.new_empty(len(x) // 2)
    both_halves[(1,)](x[: len(out)], out, len(out))
    return out
"""

SOUND = """
import pytest, torch
from kernels import *

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

@pytest.fixture(scope="module")
def x():
    return torch.randn(16).cuda()

def test_sound(x):
    assert x.is_cuda and torch.equal(doubled(x), 2 * x)

def test_a_wrapper_may_cut_a_pointer(x):
    assert torch.equal(folded(x), x[:8] + x[8:])

def test_a_side_stream_that_is_joined(x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out = doubled(x)
    torch.cuda.current_stream().wait_stream(side)
    assert torch.equal(out, 2 * x)

def test_half_types_are_summed_in_float32():
    x, weight = torch.ones(3000, 2, device="cuda").bfloat16(), torch.ones(2, device="cuda").bfloat16()
    bias = weight.clone().requires_grad_()
    torch.nn.functional.layer_norm(x, (2,), weight, bias).backward(x)
    assert bias.grad.tolist() == [3008, 3008]

def test_each_move_is_a_copy():
    host = torch.ones(3)
    moved = host.cuda()
    back = moved.cpu()
    moved.to("cuda").mul_(2)
    assert (host.tolist(), moved.tolist(), back.tolist()) == ([1] * 3, [2] * 3, [1] * 3)

def test_autocast(x):
    with torch.autocast("cuda"):
        assert (x[None] @ x[:, None]).dtype == torch.float16
"""

FAULTY = """
import contextlib, torch
from kernels import *

def test_race():
    last_wins[(8,)](torch.arange(8.0, device="cuda"), torch.zeros(1, device="cuda"))

def test_past_a_view():
    doubled(torch.randn(64, device="cuda")[:10], masked=False)

def test_unwritten():
    assert not doubled(torch.zeros(16, device="cuda"), short=1).any()

def test_not_joined():
    x = torch.ones(16, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        out = doubled(x)
    assert out.sum() == 32

def test_lacking():
    with contextlib.suppress(Exception):
        where_am_i[(1,)](torch.zeros(1, dtype=torch.int32, device="cuda"))

def test_dear():
    doubled(torch.ones(2**22, device="cuda"))

def test_vast():
    torch.randn(2**20, 2**20, device="cuda")
"""

EXTENSION = """
import pytest, torch
from torch.utils.cpp_extension import load_inline

SOURCE = '''
__global__ void twice(float* out, const float* x, int n, int over) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = 2 * x[i] + 0 * x[i + over];
}
torch::Tensor run(torch::Tensor x, int64_t over) {
  auto out = torch::empty_like(x);
  twice<<<x.numel() / 32, 32>>>(out.data_ptr<float>(), x.data_ptr<float>(), x.numel(), over);
  return out;
}
'''
run = load_inline("twice", "torch::Tensor run(torch::Tensor x, int64_t over);", SOURCE, functions=["run"]).run

@pytest.mark.parametrize("over", [0, 1])
def test_twice(over):
    run(torch.ones(64).cuda(), over)

def test_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        run(torch.ones(64).cuda(), 0)
"""


@pytest.fixture
def run(pytester):
    pytester.makepyfile(kernels=KERNELS, test_sound=SOUND, test_faulty=FAULTY, test_extension=EXTENSION)
    return lambda *flags: pytester.runpytest_subprocess("--verify-kernels", "-rsx", *flags)


@pytest.mark.no_gpu
def test_faults_fail_their_tests_and_what_cannot_be_judged_is_skipped(run):
    result = run("test_sound.py", "test_faulty.py", "--verify-budget=2", "-n2")
    result.assert_outcomes(passed=6, failed=4, skipped=3)
    result.stdout.fnmatch_lines_random(
        [
            "races:general   *(kernels.py:11)*",
            "memory:general   reads 6 elements past the end of x (kernels.py:7)",
            "streams:default   the result of double is used on another stream*",
            "SKIPPED*needs a GPU: inline PTX*",
            "SKIPPED*too dear to emulate: over the 2 s of --verify-budget",
            "SKIPPED*too dear to emulate: * with a tensor of*",
            "both_halves: 1 launch in 1 test",
        ]
    )


@pytest.mark.no_gpu
def test_the_paths_that_no_test_took_are_listed(run):
    result = run("test_sound.py")
    lines = [
        "double: 2 launches in 2 tests",
        "  a mask never false: kernels.py:7",
        "  a condition never false: kernels.py:7",
        "  a loop never repeated: kernels.py:5",
    ]
    result.stdout.fnmatch_lines(lines, consecutive=True)


@pytest.mark.no_gpu
def test_faults_can_be_saved_and_accepted(run):
    chosen = ("test_faulty.py", "-k", "race or view")
    run(*chosen, "--verify-save-accepted=known.toml").assert_outcomes(failed=2)
    result = run(*chosen, "--verify-accepted=known.toml")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines(["accepted: races:general *"])


@pytest.mark.no_gpu
def test_an_extension(run):
    result = run("test_extension.py")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        [
            "memory:general   *reads 1 element past the end of argument 0 (test_extension.py:7)",
            "streams:default   twice runs on the default stream*(test_extension.py:11)",
            "  a condition never false: test_extension.py:7",
        ]
    )


LOSES_THE_DEVICE = """
import os, pytest
from verify.plugin.watch import on_gpu

@pytest.mark.parametrize("turn", range(5))
def test_turn(turn):
    assert not on_gpu.is_device_lost()
    if turn in (1, 2):
        on_gpu.is_device_lost = lambda: True
        raise RuntimeError(f"lost at {turn}")
"""


@pytest.mark.parametrize("flags", [(), ("-n1",)])
def test_after_the_device_is_lost_the_rest_run_in_a_new_process(pytester, run, flags):
    result = run(pytester.makepyfile(test_lost=LOSES_THE_DEVICE), *flags)
    result.assert_outcomes(passed=3, failed=2)
    result.stdout.fnmatch_lines(["*RuntimeError: lost at 1", "*RuntimeError: lost at 2"])


@pytest.mark.verify_gpu
def test_on_a_gpu_an_illegal_address_fails_one_test(pytester, run):
    stray = "def test_stray():\n    doubled(torch.randn(8, device='cuda'), masked=False)\n"
    pytester.makepyfile(test_first=f"from kernels import *\n{stray}")
    result = run("test_first.py", "test_sound.py", "test_faulty.py::test_unwritten")
    result.assert_outcomes(passed=6, failed=2)
    result.stdout.fnmatch_lines(["memory:general   an illegal address*"])


SUBTESTS = """
import unittest, pytest, torch
from kernels import *

def test_fixture(subtests):
    for n in (16, 5, 32):
        with subtests.test(n=n):
            doubled(torch.ones(n, device="cuda"), masked=False)

class Case(unittest.TestCase):
    def test_unittest(self):
        for n in (7, 16):
            with self.subTest(n=n):
                doubled(torch.ones(n, device="cuda"), masked=False)

@pytest.fixture
def late():
    yield
    doubled(torch.ones(3, device="cuda"), masked=False)

def test_teardown(late):
    pass
"""


@pytest.mark.no_gpu
@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="pytest 9 has subtests")
def test_subtests_fail_one_at_a_time_and_finalizers_are_watched(pytester, run):
    result = run(pytester.makepyfile(test_sub=SUBTESTS), "-rfE")
    failed = [line.split()[0] for line in result.outlines if line.startswith(("SUBFAILED", "ERROR"))]
    assert failed == ["SUBFAILED(n=5)", "SUBFAILED(n=7)", "ERROR"]


OPCHECK = """
import torch

library = torch.library.Library("twice", "DEF")
library.define("of(Tensor x) -> Tensor")
library.impl("of", lambda x: torch.from_numpy(2 * x.cpu().numpy()).to(x.device), "CUDA")
torch.library.register_fake("twice::of", torch.empty_like)

def test_opcheck():
    torch.library.opcheck(torch.ops.twice.of.default, (torch.randn(5, device="cuda"),))
"""


def test_fake_tensors_never_reach_a_custom_ops_kernel(run, pytester):
    pytester.makepyfile(test_opcheck=OPCHECK)
    run("test_opcheck.py").assert_outcomes(passed=1)
