"""The built-in kernels for Hopper, and calls that reach each of their waits. They import a mutated copy."""

import importlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from waits import SWITCH, cuda_schemata, gluon_mutants

ROOT = Path(__file__).resolve().parents[2]

torch.set_num_threads(1)  # a child of a process with a pool of threads would hang


@dataclass(frozen=True)
class Call:
    run: Callable[[str], object]  # takes the device
    libraries: tuple[str, ...] = ()  # the .cu files that it launches from
    processors: int = 4  # which a card shows too, so that both run the same tiles


@dataclass(frozen=True)
class Subject:
    name: str
    copy_to: Callable[[Path], list]  # makes the copy in a folder, and returns its mutants
    calls: list[Call]


def _replace(path, old, new):
    assert old in path.read_text(), f"{path.name} no longer has {old!r}"
    path.write_text(path.read_text().replace(old, new))


def _append(path, text):
    path.write_text(path.read_text() + text)


_FOUR_PROCESSORS = """
from verify.ops.common import card
card._installed = lambda gpu: card.Card(4, 90)
"""


def _copy_cuda(folder):
    package, mutants = shutil.copytree(ROOT / "kernels_cuda", folder / "kernels_cuda"), []
    (package / "switch.cuh").write_text(SWITCH)
    _replace(package / "common.cuh", "device_attribute(cudaDevAttrMultiProcessorCount)", "shown_processors")
    _replace(package / "common.cuh", "#pragma once", '#pragma once\n#include "switch.cuh"')
    _append(package / "_launch.py", _FOUR_PROCESSORS)
    for path in sorted(package.glob("*.cuh")):
        if "namespace hopper" in path.read_text() and path.name not in ("hopper.cuh", "wgmma.cuh"):
            source, own = cuda_schemata(f"kernels_cuda/{path.name}", path.read_text(), len(mutants))
            path.write_text(source)
            mutants += own
    return mutants


# The first large product takes a tile of two products side by side, and the second a plain one.
_TILES_IN_GLUON = """
_tiles = iter([(64, 192), (128, 128)])
def quickest(*_):
    return specialised_tiling(*next(_tiles))
"""


def _gluon(name):
    def copy(folder):
        package = shutil.copytree(ROOT / "kernels_triton", folder / "kernels_triton")
        _append(package / "_launch.py", _FOUR_PROCESSORS)
        _append(package / "_matrices_hopper.py", _TILES_IN_GLUON)
        return gluon_mutants(f"kernels_triton/_gluon/{name}.py", (package / f"_gluon/{name}.py").read_text())

    return copy


def _op(backend, op, *shapes, backward=True, layout=torch.contiguous_format, more=(), **options):
    """A tuple is the shape of a random bfloat16 tensor."""

    def run(device):
        torch.manual_seed(0)
        given = [torch.randn(x).bfloat16().contiguous(memory_format=layout) if type(x) is tuple else x for x in shapes]
        given = [x.to(device).detach().requires_grad_(backward and x.dtype == torch.bfloat16) for x in given]
        out = getattr(importlib.import_module(f"kernels_{backend}"), op)(*given, *more, **options)
        if backward:
            upstream = torch.ones(out.shape, dtype=out.dtype).contiguous(memory_format=layout).to(device)
            torch.autograd.grad(out, [x for x in given if x.requires_grad], upstream)

    return run


def _chained(device):
    """Each launch may start before the one that makes its input has ended. A kernel's trigger goes with its wait."""
    kernels, x = importlib.import_module("kernels_cuda"), torch.ones(1, 1, 256, 64, dtype=torch.bfloat16).to(device)
    weight, filters = x[0, 0, :64], x.new_ones(64, 2, 2, 64).permute(0, 3, 1, 2)
    kernels.linear(x, weight, kernels.linear(x, weight)[0, 0, 0])
    attended = kernels.attention(kernels.linear(x, weight), x, x)
    kernels.conv2d(kernels.linear(attended, weight).view(1, 16, 16, 64).permute(0, 3, 1, 2), filters)


def _fp8(backend, m, n, k):
    codes = [torch.ones(rows, k).to(torch.float8_e4m3fn) for rows in (m, n)]
    return _op(backend, "linear_fp8", codes[0], torch.ones(m, 1), codes[1], torch.ones(n, 1), backward=False)


def _grouped(backend, depth=136, columns=136):
    return _op(backend, "grouped_linear", (200, depth), (2, columns, depth), torch.tensor([0, 30, 200]))


def _attention(backend, heads, rows, depth, **options):
    return _op(backend, "attention", *[(1, heads, rows, depth)] * 3, **options)


LINEAR, CONV, ATTENTION = ("linear",), ("conv2d",), ("attention", "attention_backward")
LAST = torch.channels_last
SUBJECTS = [
    Subject(
        "CUDA",
        _copy_cuda,
        [
            Call(_chained, ("linear", "conv2d", "attention")),
            Call(_op("cuda", "linear", (200, 512), (520, 512), backward=False), LINEAR, 2),
            Call(_op("cuda", "linear", (520, 64), (515, 64), backward=False), LINEAR, 2),
            Call(_op("cuda", "linear", (200, 520), (456, 520), backward=False), LINEAR, 2),
            Call(_op("cuda", "linear", (128, 2048), (136, 2048), backward=False), LINEAR, 2),
            Call(_op("cuda", "linear", (392, 1024), (64, 1024), backward=False), LINEAR, 2),
            Call(_op("cuda", "linear", (64, 2048), (64, 2048), backward=False), LINEAR, 132),
            Call(_op("cuda", "linear", (72, 4096), (136, 4096), backward=False), LINEAR),
            Call(_op("cuda", "linear", (136, 640), (520, 640), backward=False), LINEAR, 2),
            Call(_op("cuda", "conv2d", (2, 64, 16, 16), (128, 64, 3, 3), layout=LAST, padding=1), CONV, 2),
            Call(_op("cuda", "conv2d", (2, 64, 16, 16), (128, 64, 2, 2), padding=1), CONV, 2),
            Call(_op("cuda", "conv2d", (2, 128, 16, 16), (128, 128, 2, 2), layout=LAST), CONV, 132),
            Call(_op("cuda", "conv2d", (4, 128, 32, 32), (128, 128, 2, 2), layout=LAST), CONV, 132),
            Call(_fp8("cuda", 130, 136, 1424), ("linear_fp8",), 2),
            Call(_fp8("cuda", 128, 128, 2048), ("linear_fp8",), 2),
            Call(_grouped("cuda"), ("grouped_linear",)),
            Call(_attention("cuda", 6, 128, 64), ATTENTION),
            Call(_attention("cuda", 1, 640, 64), ATTENTION, 2),
            Call(_attention("cuda", 2, 384, 128, is_causal=True), ATTENTION, 2),
            Call(_attention("cuda", 1, 256, 256), ATTENTION, 2),
        ],
    ),
    Subject(
        "Gluon ring",
        _gluon("ring"),
        [
            *(Call(_op("triton", "linear", (m, 520), (440, 520), backward=False)) for m in (520, 528)),
            Call(_op("triton", "conv2d", (3, 64, 16, 16), (128, 64, 3, 3), backward=False, layout=LAST, padding=1)),
        ],
    ),
    Subject("Gluon scaled", _gluon("scaled"), [Call(_fp8("triton", 640, 512, 1424))]),
    Subject("Gluon groups", _gluon("groups"), [Call(_grouped("triton", depth, 776)) for depth in (392, 712, 1032)]),
    Subject("Gluon attention", _gluon("attention"), [Call(_attention("triton", 3, 520, 128, backward=False))]),
    Subject("Gluon attention backward", _gluon("attention_backward"), [Call(_attention("triton", 2, 640, 64))]),
]
