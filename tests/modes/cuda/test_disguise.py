"""This module is to the disguise what a user's file is."""

import importlib
import inspect
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from verify.modes.cuda import emulating, end_call
from verify.modes.cuda.streams import stray_stream
from verify.modes.device import current_mode
from verify.modes.observation import CannotEmulate, Conditions, Observation, observing
from verify.modes.other_languages import for_want_of_a_gpu

pytestmark = pytest.mark.no_gpu


def test_every_way_to_the_gpu_leads_to_the_cpu():
    with emulating():
        x = torch.ones(2, device="cuda" if torch.cuda.is_available() else "nowhere")
        made = [
            *(x, x.cuda(), x.to("cuda:0", torch.float16), x.to(device=torch.device("cuda")), x.new_ones(1, device=0)),
            *(torch.empty(1, device=x.device), torch.tensor([1], pin_memory=True), x.type("torch.cuda.HalfTensor")),
            *(torch.nn.Linear(1, 1).cuda().weight, torch.nn.Linear(1, 1).to(x.device).weight),
            torch.rand(1, device="cuda", generator=torch.Generator(x.device)),
        ]
        with torch.device("cuda"), torch.cuda.device(x.device):
            made.append(torch.zeros(1))
        assert all(each.is_cuda and each.device.type == "cuda" for each in made)
        assert torch.empty(1, device="meta").device.type == "meta"
        assert torch.cuda.get_device_properties(x.device).multi_processor_count > 0
    assert all(each.device.type == "cpu" for each in made)


def test_it_nests_and_is_undone_by_an_error_too():
    def state():
        return type(torch), type(torch.cuda), torch.library.Library.impl, list(sys.meta_path), torch.ones(1).is_cuda

    before = state()
    with pytest.raises(ZeroDivisionError), emulating():
        with emulating():
            pass
        assert torch.ones(1).is_cuda
        raise ZeroDivisionError
    assert state() == before and not torch.cuda.is_available()


def test_torch_and_the_verifier_see_the_truth():
    with emulating():
        assert current_mode.__wrapped__() == "cpu"
        layer = torch.nn.Linear(2, 2).cuda()
        layer(torch.ones(2)).sum().backward()
        torch.optim.Adam(layer.parameters()).step()
        assert "cuda" not in repr(layer.weight)


def test_it_holds_in_a_backward_pass():
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            assert grad.is_cuda
            return grad * torch.full((), 2.0, device="cuda")

    x = torch.ones(1, requires_grad=True)
    with emulating():
        assert torch.autograd.grad(Twice.apply(x), x)[0].item() == 2


def test_an_operator_for_cuda_is_the_one_that_runs():
    with emulating():

        @torch.library.custom_op("disguise_test::which", mutates_args=(), device_types="cuda")
        def which(x: torch.Tensor) -> torch.Tensor:
            return torch.tensor(x.is_cuda, device="cuda")

        which.register_kernel("cpu")(lambda x: torch.tensor(False))
        assert which(torch.ones(1)).item()


def test_a_compiled_function_sees_it_too():
    compiled = torch.compile(lambda x: x + 1 if x.is_cuda else x, backend="eager")
    with emulating():
        assert compiled(torch.zeros(1)).item() == 1


def test_what_needs_a_real_gpu_is_not_checked():
    with pytest.raises(CannotEmulate), emulating():
        torch.cuda.make_graphed_callables(torch.nn.Identity(), ())


def test_what_needs_a_real_gpu_can_stand_in_an_annotation():
    with emulating():
        assert isinstance(None, torch.cuda.CUDAGraph | None)


def test_a_stream_strays_until_it_has_waited():
    with emulating(), observing(Observation(Conditions(stream=77))):
        side, own = torch.cuda.Stream(), torch.cuda.current_stream()
        assert own.cuda_stream == 77 and stray_stream() is None
        with torch.cuda.stream(torch.cuda.default_stream()):
            assert stray_stream() == "the default stream"
        with torch.cuda.stream(side):
            assert stray_stream() == "another stream"
            side.wait_stream(own)
            assert stray_stream() is None


@pytest.mark.parametrize(
    ("join", "joined"),
    [
        (lambda own, side, early: own.wait_stream(side), True),
        (lambda own, side, early: side.record_event().wait(own), True),
        (lambda own, side, early: torch.cuda.synchronize(), True),
        (lambda own, side, early: side.synchronize(), True),
        (lambda own, side, early: own.wait_event(early), False),
        (lambda own, side, early: own.synchronize(), False),
    ],
)
def test_work_on_a_side_stream_must_be_joined(join, joined):
    with emulating(), observing(Observation(Conditions(stream=77))) as seen:
        side, own = torch.cuda.Stream(), torch.cuda.current_stream()
        torch.ones(1).item()  # the host waits for the caller's stream
        early = side.record_event()
        with torch.cuda.stream(side):
            assert stray_stream() is None
        join(own, side, early)
        end_call()
    assert [failure.check for failure in seen.failures] == ([] if joined else ["streams"])


def test_the_device_has_the_fields_of_a_real_one():
    real = [name for name in dir(torch._C._CudaDeviceProperties) if not name.startswith("_")]
    with emulating():
        card, stream = torch.cuda.get_device_properties(0), torch.cuda.current_stream()
        assert all(hasattr(card, name) for name in real) and not hasattr(card, "multiprocessors")
        assert (stream.device_index, stream.priority) == (0, 0) and stream == torch.cuda.default_stream()


@pytest.mark.no_gpu
def test_dynamo_still_knows_torch_after_it_was_first_used_under_emulation():
    program = """
import torch
from verify.modes.cuda import emulating

with emulating():
    import torch._dynamo.trace_rules
    torch._dynamo.trace_rules.get_torch_obj_rule_map()

def scaled(x):
    return x * (2 if torch.is_autocast_enabled("cpu") else 3)

print(torch.compile(scaled, fullgraph=True, backend="eager")(torch.ones(())).item())
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "3.0\n"


def test_wrappers_find_triton_and_torch_does_not():
    with emulating():
        from torch.utils._triton import has_triton

        assert has_triton() and torch.accelerator.is_available() and torch.accelerator.device_count() == 1
        assert not eval("has_triton()", {"__name__": "torch._inductor", "has_triton": has_triton})


def test_vllm_chooses_its_cuda_platform(tmp_path, monkeypatch):
    (tmp_path / "vllm").mkdir()
    (tmp_path / "vllm/platforms.py").write_text("builtin_platform_plugins = {'cuda': lambda: None}")
    monkeypatch.syspath_prepend(tmp_path)
    with mock.patch.dict(sys.modules), emulating():
        from vllm import platforms

        assert platforms.builtin_platform_plugins["cuda"]() == "vllm.platforms.cuda.CudaPlatform"


def test_generators_have_an_offset_that_fork_rng_restores():
    with emulating():
        torch.manual_seed(7)
        default, own = torch.cuda.default_generators[0], torch.Generator("cuda").manual_seed(3)
        with torch.random.fork_rng(devices=[0]):
            default.set_offset(40)
            assert default.get_state().view(torch.int64).tolist() == [7, 40]
        assert (default.initial_seed(), default.get_offset(), own.set_offset(8).get_offset()) == (7, 0, 8)
        assert torch.rand(2, device="cuda", generator=default).shape == (2,)


def test_calls_that_only_a_gpu_takes():
    with emulating():
        x = torch.full((1, 1, 2, 8), 300.0, dtype=torch.float16, device="cuda")
        assert torch.mm(x[0, 0], x[0, 0].T, out_dtype=torch.float32).unique().item() == 720_000
        assert torch.bmm(x[0], x[0].mT, torch.float32).dtype == torch.float32
        assert torch.cuda.nvtx.range("name")(abs)(-1) == 1
        for backend in (SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION):
            with sdpa_kernel(backend):
                assert torch.nn.functional.scaled_dot_product_attention(x / 300, x / 300, x).equal(x)


def _takes_no_arguments(function):
    try:
        return inspect.signature(function).bind() is not None
    except (TypeError, ValueError):
        return False


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("module", ["cuda", "cuda.memory", "cuda.random", "cuda.streams", "cuda.nvtx", "accelerator"])
def test_each_public_name_works_or_is_said_to_need_a_gpu(module):
    blamed, owner = {}, importlib.import_module(f"torch.{module}")
    for name in getattr(owner, "__all__", None) or [name for name in dir(owner) if name[0].isupper()]:
        try:
            with emulating():
                if callable(function := getattr(owner, name, None)) and _takes_no_arguments(function):
                    function()
        except Exception as error:
            if not (isinstance(error, CannotEmulate) or for_want_of_a_gpu(error)):
                blamed[name] = error
    assert not blamed


@pytest.mark.parametrize(
    ("error", "is_excused"),
    [
        (subprocess.CalledProcessError(1, ["python", "setup.py", "build_ext"]), True),
        (FileNotFoundError(2, "No such file or directory", "nvcc"), True),
        (OSError("CUDA_HOME environment variable is not set"), True),
        (RuntimeError("Error building extension 'own'"), True),
        (subprocess.CalledProcessError(1, ["false"]), False),
        (IndexError("list index out of range"), False),
    ],
)
def test_a_projects_own_build_is_no_finding(error, is_excused):
    assert bool(for_want_of_a_gpu(error)) == is_excused
