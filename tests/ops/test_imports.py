"""A model that uses the ops pays for no part of the verifier."""

import subprocess
import sys

# What builds and launches, and the plain data that it reports in.
ALLOWED = ("verify.ops", "verify.modes", "verify.model", "verify.errors")


def test_a_backend_imports_neither_the_verifier_nor_hypothesis():
    program = "import sys, kernels_cuda, kernels_triton; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert {"verify.ops.attention", "kernels_triton.attention"} <= set(modules)
    assert "hypothesis" not in modules
    assert [name for name in modules if name.startswith("verify.") and not name.startswith(ALLOWED)] == []
