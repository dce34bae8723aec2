"""A value that is too large to hold is judged in slices, with the same outcome as whole."""

import pytest
import torch
import torch.nn.functional as F

from verify.model.outputs import Output, Role
from verify.oracle.compare import compare
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Envelope
from verify.oracle.formats import widen
from verify.oracle.tape import arithmetic, sizes
from verify.oracle.tape.slices import part, whole_box

WHOLE, SLICE = 1500, 400


def experts(x, codes, scales):
    weights = codes.float() * scales.repeat_interleave(8, 1).repeat_interleave(4, 2)
    chosen = x.sum(1).argsort()[:4]
    return sum(x[chosen] @ weights[expert].T for expert in range(len(weights)))


def rope(x, angle):
    first, second = x.chunk(2, -1)
    return torch.cat([first * angle.cos() - second * angle.sin(), second * angle.cos() + first * angle.sin()], -1)


REFERENCES = {
    "broadcast": (lambda x, y: F.gelu(x) * y + 1, (60, 70), (70,)),
    "one long axis": (lambda x: x.tanh().mean(), (5000,)),
    "softmax": (lambda x: x.softmax(1), (60, 70)),
    "columns": (lambda x: x.exp().cumsum(0).flip(0), (60, 70)),
    "loss": (lambda x: F.cross_entropy(x, torch.arange(60)), (60, 70)),
    "deep product": (torch.mm, (5, 900), (900, 6)),
    "thin product": (lambda a, b, bias: F.linear(a, b, bias).relu(), (70, 3), (60, 3), (60,)),
    "layer norm": (lambda x, w: F.layer_norm(x, w.shape, w), (60, 70), (70,)),
    "batch norm": (lambda x: F.batch_norm(x * 2, None, None, training=True), (24, 5, 6, 6)),
    "group norm": (lambda x: F.group_norm(x.sigmoid(), 2), (24, 4, 6, 6)),
    "images": (
        lambda x, w, b: F.max_pool2d(F.conv2d(x, w, b, padding=1), 2).amin(1),
        (30, 2, 8, 8),
        (3, 2, 3, 3),
        (3,),
    ),
    "attention": (
        lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True),
        *((2, 4, 30, 8), (2, 2, 30, 8), (2, 2, 30, 8)),
    ),
    "reshapes": (lambda x: (x * 3).view(10, 6, 7, 10).permute(0, 2, 3, 1).reshape(20, 210)[:, 5::2].sin(), (60, 70)),
    "no free axis": (lambda x: (x * 3).view(10, 6, 70).permute(2, 0, 1).reshape(14, 300)[1::2, 5:].sin(), (60, 70)),
    "rope": (rope, (20, 6, 32), (20, 1, 16)),
    "experts": (experts, (6, 32), (12, 16, 32), (12, 2, 8)),
}


def results(reference, inputs, convert):
    leaves = [convert(x).detach().clone().requires_grad_() for x in inputs]
    out = reference(*leaves)
    upstream = convert(torch.linspace(-1, 2, out.numel()).view(out.shape))
    gradients = torch.autograd.grad(out, leaves, upstream.to(out.dtype))
    return {Output(Role.RETURNED, "out"): out.detach()} | {
        Output(Role.GRADIENT, str(n)): x for n, x in enumerate(gradients)
    }


@pytest.mark.parametrize("name", REFERENCES)
def test_slices_give_what_the_whole_gives(name, monkeypatch):
    reference, *shapes = REFERENCES[name]
    torch.manual_seed(0)
    inputs, largest = [torch.randn(shape) for shape in shapes], [0]
    monkeypatch.setitem(sizes.WHOLE, "cpu", WHOLE)
    monkeypatch.setitem(sizes.SLICE, "cpu", SLICE)

    def counted(tensor):
        largest[0] = max(largest[0], tensor.numel() * tensor.is_floating_point())
        return widen(tensor)

    def envelope(reference):
        return Envelope(lambda convert: results(reference, inputs, convert), None, [torch.float32], Precision())

    exact = results(lambda *args: reference(*args).double(), inputs, widen) if name != "experts" else None
    monkeypatch.setattr(arithmetic, "widen", counted)
    sliced = envelope(reference)
    for output, lazy in sliced.exact.results.items() if exact else ():
        torch.testing.assert_close(widen(part(lazy, whole_box(lazy.shape))), exact[output], rtol=1e-6, atol=1e-9)
    assert not sliced.is_black_box
    right = {output: value * (1 + 2**-22) for output, value in sliced.native.items()}
    assert compare(sliced, right).mismatch is None
    for output, value in right.items():
        wrong = value.clone(memory_format=torch.contiguous_format)
        wrong.view(-1)[-1] += 0.01 * value.abs().max()
        mismatch = compare(sliced, right | {output: wrong}).mismatch
        assert (mismatch.output, mismatch.index) == (output, tuple(size - 1 for size in value.shape))
    assert 0 < largest[0] <= (inputs[0].numel() if name == "no free axis" else WHOLE)
