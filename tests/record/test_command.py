"""`kernel-verify record` on a small library, and `check` on what it wrote."""

import subprocess
import sys

import pytest

import verify

LIBRARY = """
import torch, triton, triton.language as tl

@triton.jit
def _affine(x, w, out, n, SHIFT: tl.constexpr, WHOLE_BLOCKS: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * n
    for start in range(0, n // 16 * 16 if WHOLE_BLOCKS else n, 16):
        i = start + tl.arange(0, 16)
        tl.store(out + row + i, tl.load(x + row + i, i < n, 0) * tl.load(w + i, i < n, 0) + SHIFT, i < n)

def _launch(x, w, out, shift=0, whole_blocks=False):
    _affine[(len(x),)](x, w, out, x.shape[1], shift, whole_blocks)
    return out

def scale(x, weight, shift=False):
    return _launch(x, weight, torch.empty_like(x), int(shift))

def drops_the_tail(x, weight):
    return _launch(x, weight, torch.zeros_like(x), whole_blocks=True)

def scale_(x, weight):
    _launch(x, weight, x)

def twin(x, weight):
    return _launch(x, weight, torch.empty_like(x))

def too_large(x, weight):
    return _launch(x, weight, torch.empty_like(x))

def unwritten(x, weight):
    return _launch(x, weight, torch.empty_like(x))

def unit_rows(x, weight):
    return twin(x / x.norm(dim=-1, keepdim=True), weight)

def capped(x, weight):
    return twin(30 * torch.tanh(x / 30), weight)

def optional(x, weight, bias=None, negate=False, fast=False):
    result = twin(x, weight) + (1 if bias is None else bias)  # wrong with no bias
    return -result if negate else result

def rescaled(x, weight):
    return x * twin(x.detach(), weight)

class _NoBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x, weight: twin(x, weight))

    @staticmethod
    def backward(ctx, grad):
        raise NotImplementedError

def forward_only(x, weight):
    return _NoBackward.apply(x, weight)

def with_config(config, x):
    return _launch(x, x[0], torch.empty_like(x))

def projected(x, weight):
    return twin(torch.nn.functional.linear(x, weight), weight[0])

class Scale(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(width), requires_grad=False)

    def forward(self, x):
        return scale(x, self.weight)
"""
TESTS = """
import pytest, torch
import lib

def by_torch(inputs, gain, add_one=False):
    return inputs * gain + add_one

def made(m, n):
    return torch.randn(m, n, device="cuda"), torch.randn(n, device="cuda")

@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize("shape", [(3, 32), (5, 21)])
def test_scale(shape, shift):
    x, w = made(*shape)
    torch.testing.assert_close(lib.scale(x, w, shift).cpu(), by_torch(x.clone(), w, add_one=shift).cpu())

def test_outputs_that_start_as_nan(monkeypatch):
    empty_like = torch.empty_like
    monkeypatch.setattr(torch, "empty_like", lambda x: empty_like(x).fill_(float("nan")))
    x, w = made(2, 2**20)
    if torch.cuda.get_device_name().endswith("(emulated)"):
        lib.too_large(x, w)
        assert not (result := lib.unwritten(x, w)).isnan().any() and torch.allclose(result, x * w)

def test_tail():
    x, w = made(7, 32)
    assert (lib.drops_the_tail(x, w) - x * w).abs().max() < 1e-5

def test_two_kernels_are_no_reference_for_each_other():
    x, w = made(7, 32)
    assert torch.allclose(lib.twin(x, w), lib.scale(x, w))

def test_a_reference_that_ignores_a_tensor_is_none():
    x = made(7, 32)[0]
    assert torch.allclose(lib.twin(x, torch.ones(32, device="cuda")), x * 1)

def test_a_reference_of_several_steps():
    x, w = made(7, 32)
    assert torch.allclose(lib.unit_rows(x, w), by_torch(torch.nn.functional.normalize(x, dim=-1), w))

@pytest.mark.parametrize("n", [32, 2**24])
def test_a_function_that_lies_near_its_argument_is_no_cast(n):
    x, w = torch.randn(3, n, device="cuda", dtype=torch.bfloat16), torch.randn(n, device="cuda")
    torch.allclose(lib.capped(x.clone(), w).float(), by_torch(30 * torch.tanh(x.float() / 30), w))

def optional_by_torch(x, weight, bias=None, negate=False):
    return (x * weight + (0 if bias is None else bias)) * (-1 if negate else 1)

def test_optional():
    (x, w), bias = made(7, 32), made(7, 32)[1]
    assert torch.allclose(lib.optional(x, w, bias), optional_by_torch(x, w, bias))

def test_gradients():
    x, w = made(7, 32)
    assert torch.allclose(lib.rescaled(x.requires_grad_(), w), x * (x * w).detach())
    assert torch.allclose(lib.forward_only(x, w), x * w)

def test_in_place():
    lib.scale_(*made(7, 32))

def test_module():
    x, module = made(6, 40)[0], lib.Scale(40).cuda()
    assert torch.allclose(module(x), by_torch(x, module.weight))

def test_autocast():
    x, w = made(6, 40)[0].bfloat16(), made(40, 40)[0]
    with torch.autocast("cuda", torch.bfloat16):
        lib.projected(x, w)

def test_object():
    lib.with_config(object(), made(6, 40)[0])

@pytest.mark.skipif(not torch.cuda.get_device_name().endswith("(emulated)"), reason="a GPU runs it")
def test_too_large():
    x, w = made(2, 2**20)
    assert torch.allclose(lib.too_large(x, w), x * w)
"""
SCRIPT = """
import torch, lib

torch.manual_seed(0)
model = torch.nn.Sequential(lib.Scale(24), torch.nn.ReLU(), lib.Scale(24)).cuda()
for step in range(20):
    model(torch.randn(5, 24, device="cuda"))
"""


def record(folder, *words):
    command = [sys.executable, "-m", "verify", "record", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {"lib.py": LIBRARY, "test_lib.py": TESTS, "train.py": SCRIPT}.items():
        (folder / name).write_text(text)
    done = record(folder, "--budget", "1", "--", sys.executable, "-m", "pytest", "-q")
    assert done.returncode == 0, done.stdout + done.stderr
    return folder, done.stdout


def test_each_outermost_public_function_gets_a_file(project):
    folder, output = project
    written = {path.stem for path in (folder / "kernel_checks").iterdir()}
    assert written - {"too_large", "unwritten"} == {
        "scale",
        "drops_the_tail",
        "scale_",
        "Scale",
        "twin",
        "projected",
        "unit_rows",
        "capped",
        "rescaled",
        "forward_only",
        "optional",
    }
    assert "left out lib.with_config   its argument config is a object" in output and "failed" not in output


def test_the_reference_is_what_the_test_compared_with(project):
    text = {path.stem: path.read_text() for path in (project[0] / "kernel_checks").glob("*.py")}
    assert "return by_torch(inputs=x, gain=weight, add_one=shift)" in text["scale"]
    assert "shift=verify.one_of(False, True)" in text["scale"] and "allow_smaller" not in text["scale"]
    assert 'reference = "self"' in text["scale_"] and 'mutates = ["x"]' in text["scale_"]
    assert 'reference = "self"' in text["twin"]
    assert 'with torch.autocast("cuda", autocast_to' in text["projected"] and "autocast" not in text["twin"]
    assert "by_torch(inputs=torch.nn.functional.normalize(x, dim=-1" in text["unit_rows"]
    assert "tanh" in text["capped"] and "2 calls" in text["capped"]
    assert ".detach()" in text["rescaled"] and "It gives no gradient for x" in text["forward_only"]
    assert 'width=verify.size_of("n")' in text["Scale"]


@pytest.mark.no_gpu
def test_a_call_too_large_to_emulate_is_recorded(project):
    text = (project[0] / "kernel_checks/too_large.py").read_text()
    assert "allow_smaller = True" in text and "def reference" in text and "3 skipped" in project[1]
    assert "def reference" in (project[0] / "kernel_checks/unwritten.py").read_text()


@pytest.mark.parametrize(
    ("name", "verdict"),
    [("scale", "pass"), ("Scale", "pass"), ("scale_", "pass"), ("projected", "pass"), ("drops_the_tail", "fail")],
)
def test_the_files_are_checked_with_no_edit(project, name, verdict):
    report = verify.check_file(project[0] / f"kernel_checks/{name}.py", examples=20, seed=0)
    assert report.verdict == verdict, report
    assert all("multiple_of=16" in finding.forbid for finding in report.findings), report


def test_optional_parameters_that_the_reference_shares_are_varied(project):
    text = (path := project[0] / "kernel_checks/optional.py").read_text()
    assert "from 1 call" in text and "negate=verify.one_of(False, True)" in text and "fast" not in text
    (finding,) = verify.check_file(path, examples=30, seed=0).findings
    assert finding.reach == "ordinary" and not any("bias" in line and "(" in line for line in finding.inputs)


def test_a_script_is_recorded_and_an_edit_is_kept(project):
    folder, script = project[0], ("--out", "trained", "--package", "lib", "--", sys.executable, "train.py")
    assert "wrote trained/Scale.py   3 calls, with no reference" in record(folder, *script).stdout
    (path := folder / "trained/Scale.py").write_text(edited := path.read_text().replace("ordinary", "edge"))
    assert "kept trained/Scale.py" in record(folder, *script).stdout and path.read_text() == edited


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--", sys.executable, "-c", "pass"], "no public function was seen"),
        (["--out", "lib.py", "--", "true"], "--out names a folder"),
        (["--package", "my-lib", "--", "true"], "the name that is imported"),
    ],
)
def test_bad_input(tmp_path, words, said):
    (tmp_path / "lib.py").touch()
    done = record(tmp_path, *words)
    assert done.returncode == 2 and said in done.stderr
