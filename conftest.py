import os

import pytest

# Tests run several at a time, on small tensors.
os.environ.setdefault("OMP_NUM_THREADS", "1")

pytest_plugins = ["pytester"]


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU")
    config.addinivalue_line("markers", "no_gpu: tests the emulation that runs where there is no GPU")
    config.addinivalue_line("markers", "nvcc: needs the CUDA compiler")


def pytest_runtest_setup(item):
    from verify.modes.cuda.toolchain import find_nvcc
    from verify.modes.device import current_mode

    if item.get_closest_marker("gpu") and current_mode() != "gpu":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("no_gpu") and current_mode() == "gpu":
        pytest.skip('emulation runs with CUDA_VISIBLE_DEVICES=""')
    if item.get_closest_marker("nvcc") and find_nvcc() is None:
        pytest.skip("needs nvcc")


@pytest.fixture(autouse=True)
def _findings_apart(tmp_path_factory, monkeypatch):
    """No test sees the cases that another has saved."""
    monkeypatch.setenv("KERNEL_VERIFY_DIR", str(tmp_path_factory.mktemp("findings")))
