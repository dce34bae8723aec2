"""Hopper's instructions other than wgmma and TMA."""

from pathlib import Path

import pytest
import torch

from verify.modes.cuda import library
from verify.modes.device import device_name

pytestmark = pytest.mark.usefixtures("on_hopper")

# The type of each probe's operands and results, and how many results it has.
PROBES = {
    **{"matrices": ("int32", 800), "phases": ("int32", 56), "votes": ("int32", 1152), "places": ("int32", 384)},
    "remote": ("int32", 6144),
    **{f"sums_of_{dtype}": (dtype, 256) for dtype in ("float32", "float16", "bfloat16")},
    "maxima_of_float16": ("float16", 256),
}


@pytest.mark.parametrize("name", PROBES)
def test_a_probe(name, operands, held_to_the_card):
    dtype, count = getattr(torch, PROBES[name][0]), PROBES[name][1]
    x = torch.cat([each.repeat(4 // dtype.itemsize) for each in operands(dtype)[:2]]).to(device_name())
    out = torch.zeros(2 * count, dtype=dtype, device=x.device)
    library.load(Path(__file__).with_name("hopper.cu")).launcher(name, "PP")(out.data_ptr(), x.data_ptr())
    held_to_the_card(f"hopper-{name}.npz", {name: ((), out[:count], 0)})
