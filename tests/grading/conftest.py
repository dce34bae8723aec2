"""A problem in KernelBench's form, and solutions to it that share one Triton kernel."""

import shutil
import subprocess
import textwrap

import pytest

import verify

PROBLEM = """\
import torch

class Model(torch.nn.Module):
    def forward(self, x):
        return {result}

def get_inputs():
    return [{inputs}]
"""

SOLUTION = """\
import threading, time
import torch, triton, triton.language as tl

@triton.jit
def scale(out, x, n, factor, least):
    i = tl.program_id(0).to(tl.int64) * 1024 + tl.arange(0, 1024)
    tl.store(out + i, tl.maximum(tl.load(x + i, i < n, 0) * factor, least), i < n)

def times(x, factor=2, out=None, least=-1e30):
    out = x.new_empty(x.shape) if out is None else out
    scale[(triton.cdiv(x.numel(), 1024),)](out, x.contiguous(), x.numel(), float(factor), float(least))
    return out

kept = dict(calls=0)
{top}

class ModelNew(torch.nn.Module):
    def forward(self, x):
        kept["calls"] += 1
{body}
"""


@pytest.fixture
def files(tmp_path):
    """Writes a solution with this `forward`, and returns its path and the problem's."""

    def write(body, top="", result="2 * x", inputs="torch.randn(8, 96)", name="solution.py"):
        body = textwrap.indent(textwrap.dedent(body), " " * 8)
        (tmp_path / name).write_text(SOLUTION.format(top=textwrap.dedent(top), body=body))
        (tmp_path / "problem.py").write_text(PROBLEM.format(result=result, inputs=inputs))
        return tmp_path / name, tmp_path / "problem.py"

    return write


@pytest.fixture(scope="session")
def has_a_sandbox():
    """Asked of bubblewrap itself, so that a fault in our use of it skips nothing."""
    nested = ["bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--ro-bind", "/", "/", "--proc", "/proc"]
    command = ["bwrap", "--unshare-user", "--uid", "1000", "--dev-bind", "/", "/", *nested, "true"]
    return bool(shutil.which("bwrap")) and not subprocess.run(command, capture_output=True).returncode


@pytest.fixture
def sandbox(has_a_sandbox):
    if not has_a_sandbox:
        pytest.skip("needs bubblewrap, and user namespaces")


@pytest.fixture
def graded(files):
    return lambda *parts, **named: verify.grade(*files(*parts, **named))
