"""With no GPU, a kernel in another language runs through its CUDA source, or gets no verdict."""

import contextlib
import importlib
import sys
import textwrap

import pytest
import torch

from verify.cli import main
from verify.model.symptoms import Symptom
from verify.modes.active import running_kernels
from verify.modes.observation import CannotEmulate, Observation, observing
from verify.modes.triton import emulating

pytestmark = pytest.mark.no_gpu

CHECK = """
import torch
{imports}
def kernel(x):
    {call}
    return 2 * x
def reference(x):
    return 2 * x
inputs, dtypes, fail_on = [torch.randn(8)], ["float32"], "stated"
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Puts a small module in the place of a library, which CI does not have."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def install(name, text=""):
        path = tmp_path.joinpath(*name.split("."), "__init__.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        names.extend(name.rsplit(".", depth)[0] for depth in range(name.count(".") + 1))
        importlib.invalidate_caches()

    yield install
    for name in names:
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("imports", "call", "reason"),
    [
        ("import pycuda", "pycuda.launch()", "PyCUDA is not emulated (ValueError: no context)"),
        ("import pycuda; pycuda.launch()", "pass", "PyCUDA is not emulated"),
        ("", "raise RuntimeError('CUDA error: cudaErrorInsufficientDriver')", "a call of the CUDA driver"),
    ],
    ids=["in a call", "on loading", "by its words"],
)
def test_what_needs_a_gpu_is_no_finding(installed, tmp_path, capsys, imports, call, reason):
    installed("pycuda", "def launch(): raise ValueError('no context')")
    (path := tmp_path / "foreign.py").write_text(CHECK.format(imports=imports, call=call))
    assert main(["check", "--jobs", "1", str(path)]) == 2
    assert reason in "".join(capsys.readouterr())


def test_cute_dsl_is_refused_before_it_compiles_even_if_that_is_caught(installed):
    installed("cutlass.base_dsl.dsl", "class BaseDSL:\n  def _func(self): raise SystemExit")
    with pytest.raises(CannotEmulate, match="CuTe DSL"), running_kernels(), contextlib.suppress(CannotEmulate):
        importlib.import_module("cutlass.base_dsl.dsl").BaseDSL()._func()


SOURCE = """
template <class T>
__global__ void scale(T* out, const T* x, double factor, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = SIGN factor * x[threadIdx.x];
}
"""


def test_a_raw_kernel_of_cupy_runs_on_the_emulator(installed):
    installed("cupy", "RawKernel = RawModule = None")
    x, out = torch.arange(6.0), torch.zeros(8)
    with running_kernels(), observing(Observation(arguments=[("x", x[:5]), ("out", out)])) as seen:
        module = importlib.import_module("cupy").RawModule(code=SOURCE, options=("-DSIGN=-",))
        module.get_function("scale<float>")((1,), (32,), (out.data_ptr(), x.data_ptr(), 2.0, 6))
    assert out.tolist() == [0, -2, -4, -6, -8, -10, 0, 0]
    assert [(each.symptom, each.where.split(":")[0]) for each in seen.failures] == [
        (Symptom.STRAY_READ, "test_other_languages.py")
    ]


def test_a_tilelang_product_runs_on_the_emulator():
    pytest.importorskip("tilelang")
    import tilelang
    import tilelang.language as T

    @T.prim_func
    def product(a: T.Tensor((64, 128), "float16"), b: T.Tensor((128, 64), "float16"), c: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_shared((64, 32), "float16"), T.alloc_shared((32, 64), "float16")
            sums = T.alloc_fragment((64, 64), "float32")
            T.clear(sums)
            for step in T.Pipelined(4, num_stages=2):
                T.copy(a[0, 32 * step], left)
                T.copy(b[32 * step, 0], right)
                T.gemm(left, right, sums)
            T.copy(sums, c)

    a, b = (torch.randint(-2, 3, shape).half() for shape in ((64, 128), (128, 64)))
    with running_kernels(), observing(Observation()) as seen:
        c = tilelang.compile(product, out_idx=[2], target={"kind": "cuda", "arch": "sm_90a"})(a, b)
    assert not seen.failures and torch.equal(c, a.float() @ b.float())


AS_HELION_WRITES = """
import triton
import triton.language as tl

@triton.jit
def shifted(x):
    # src[model.py:11]: for tile in hl.tile(n):
    # src[model.py:12]:     x[tile] = x[tile.index + 1]
    i = tl.arange(0, 4)
    # src[model.py:12]: x[tile] = x[tile.index + 1]
    j = i + 1
    tl.store(x + i, tl.load(x + j))
"""


def test_a_finding_in_helions_output_names_the_users_line(installed):
    installed("written_by_helion", AS_HELION_WRITES)
    with emulating(), observing(Observation(arguments=[("x", x := torch.zeros(4))])) as seen:
        importlib.import_module("written_by_helion").shifted[(1,)](x)
    assert (seen.failures[0].symptom, seen.failures[0].where) == (Symptom.STRAY_READ, "model.py:12")
