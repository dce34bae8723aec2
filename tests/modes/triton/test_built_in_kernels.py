"""The emulator stops after the front end, so the built-in kernels are put through the whole compiler here."""

import pytest
import torch

import kernels_triton
import verify
from verify.inputs.describe import describe
from verify.inputs.fixed_list import fixed_list
from verify.inputs.layouts import geometry
from verify.modes.device import as_card, current_mode
from verify.modes.memory.placement import Placement, place
from verify.modes.observation import Conditions, Observation, observing
from verify.modes.triton import recording, resources
from verify.ops import contract_of, op_names
from verify.problem.callee import Callee

SHARED_BYTES = {80: 166_912, 90: 232_448}


@pytest.mark.parametrize("op", op_names())
def test_an_op_compiles_for_ampere_and_hopper(device, op):
    inputs = describe(contract_of(op).forms[:1], ["bfloat16"])
    case = fixed_list(inputs.signature, 10_000, 1, huge=False)[0].case
    values = inputs.values(case, device)
    leaves = [values[arg.name].requires_grad_() for arg in case.tensors if arg.grad]
    for arch, limit in SHARED_BYTES.items():
        if arch != 90 and op == "quantize_fp8" and current_mode() == "gpu":
            continue  # its launch follows the installed card
        with as_card(f"sm_{arch}"), observing(Observation()), recording() as launches:
            returned = Callee(getattr(kernels_triton, op))(inputs.slots(case), values)
            result = returned[0] if isinstance(returned, tuple) else returned
            if result.requires_grad:
                torch.autograd.grad(result, leaves, torch.ones_like(result))
        assert launches
        for launch in launches:
            used = resources(launch, arch)
            assert 0 < used.registers <= 255
            assert used.shared <= limit


def test_cross_entropy_across_rows_compiles_in_float64(device):
    """Triton 3.6's layout pass trips over this one unless its loads come in a certain order."""
    logits = torch.randn(2, 2, 2, dtype=torch.float64, device=device)
    with observing(Observation()), recording() as launches:
        kernels_triton.cross_entropy(logits, torch.zeros(2, 2, dtype=torch.int64, device=device))
    assert resources(launches[0], 90).registers > 0


def test_conv2d_with_far_offsets_compiles_in_float64(device):
    shape = (3, 64, 16, 16)
    far = place(
        shape, geometry(shape, "far").strides, 0, torch.float64, torch.empty(0, device=device).device, Placement()
    )
    weight = torch.ones(64, 64, 2, 2, dtype=torch.float64, device=device)
    x = torch.ones(3, 64, 15, 15, dtype=torch.float64, device=device, requires_grad=True)
    with observing(Observation(Conditions(budget=0))):
        out = kernels_triton.conv2d(x, weight, padding=1)
        with recording() as launches:
            out.backward(far.tensor.fill_(1))
    assert resources(launches[0], 90).registers > 0


def test_matmul_sums_a_gradient_over_five_axes_that_cannot_merge():
    batches = verify.tensor("2 2 2 2 2 1 2", layouts="sliced")
    verify.assert_matches(lambda a, b: kernels_triton.matmul(a, b), torch.matmul, "1", batches, examples=2)
