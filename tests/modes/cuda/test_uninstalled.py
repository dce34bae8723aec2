"""Extensions that a project declares and that nobody has installed."""

import importlib
import runpy
import sys
import types
from unittest import mock

import pytest
import torch

from verify.errors import UsageError
from verify.modes.cuda import emulating, toolchain
from verify.modes.cuda.uninstalled import ExtensionFinder
from verify.modes.observation import Observation, observing

COMPUTED = """
import glob, subprocess
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, CUDAExtension

open("ran", "a").write("x")
assert "release" in subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
extension = CUDAExtension("lib" + "._C", glob.glob("csrc/*.cu"), include_dirs=["csrc"], define_macros=[("N", "4")])
if __name__ == "__main__":
    setup(ext_modules=[extension])
    open("ran", "a").write("on")
"""
TABLE = """
[tool.kernel-verify.extensions."lib._C"]
sources = ["csrc/*.cu"]
includes = ["csrc"]
defines = ["N=4"]
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """The extension that a module deep in a src layout is given."""
    monkeypatch.setattr(toolchain, "find_nvcc", lambda: None)
    monkeypatch.syspath_prepend(tmp_path / "src")
    for name in ("src/lib/__init__.py", "src/lib/ops/__init__.py", "csrc/a.cu", "src/lib/ops/add.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / name).write_text("from lib._C import extension" if "add" in name else "")

    def run():
        with mock.patch.dict(sys.modules), ExtensionFinder(lambda x: types.SimpleNamespace(extension=x)).installed():
            return importlib.import_module("lib.ops.add").extension

    import setuptools  # noqa: F401  these must outlast the patch of sys.modules
    import torch.utils.cpp_extension  # noqa: F401

    return run


@pytest.mark.parametrize(("file", "text"), [("setup.py", COMPUTED), ("pyproject.toml", TABLE)])
def test_sources_includes_and_defines_are_found(tmp_path, imported, file, text):
    (tmp_path / file).write_text(text)
    extension = imported()
    assert (extension.sources, extension.include_paths) == ((tmp_path / "csrc/a.cu",), (tmp_path / "csrc",))
    assert (extension.name, extension.cuda_flags) == ("_C", ("-DN=4",))
    assert file != "setup.py" or (imported() == extension and (tmp_path / "ran").read_text() == "x")


def test_an_optional_import_starts_no_script(tmp_path):
    (tmp_path / "setup.py").write_text(COMPUTED)
    (tmp_path / "user.py").write_text("import some_optional_package")
    with pytest.raises(ModuleNotFoundError), ExtensionFinder(print).installed():
        runpy.run_path(str(tmp_path / "user.py"))
    assert not (tmp_path / "ran").exists()


def test_a_script_that_fails_points_to_the_table(tmp_path, imported):
    (tmp_path / "setup.py").write_text("import a_build_tool\n" + COMPUTED)
    with pytest.raises(ImportError, match=r"a_build_tool.*\[tool.kernel-verify.extensions.\"lib._C\"\]"):
        imported()


@pytest.mark.parametrize(
    ("old", "new", "words"), [("*.cu", "*.cc", "no file matches"), ("defines", "macros", "macros")]
)
def test_a_bad_table_is_named(tmp_path, imported, old, new, words):
    (tmp_path / "pyproject.toml").write_text(TABLE.replace(old, new))
    with pytest.raises(UsageError, match=words):
        imported()


TVM = """
__global__ void twice_kernel(const float* x, float* out) { out[threadIdx.x] = 2 * x[threadIdx.x]; }
void twice(tvm::ffi::TensorView x, tvm::ffi::TensorView out) {
  twice_kernel<<<1, x.numel()>>>((const float*)x.data_ptr(), (float*)out.data_ptr());
}
"""


@pytest.mark.no_gpu
def test_tvm_ffi_builds_for_the_emulator(tmp_path, monkeypatch):
    monkeypatch.setenv("TVM_FFI_CACHE_DIR", str(tmp_path))
    pytest.importorskip("tvm_ffi", minversion="0.1.3")
    x, out = torch.arange(5.0), torch.zeros(5)
    with emulating(), observing(Observation()) as seen:
        from tvm_ffi import cpp

        cpp.load_inline("twice", cuda_sources=TVM, functions=["twice"]).twice(x, out)
    assert out.equal(2 * x) and [launch.kernel for launch in seen.launches] == ["twice_kernel"]
