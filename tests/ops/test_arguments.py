"""Arguments are taken, promoted and turned down as torch does."""

import inspect
import itertools

import numpy as np
import pytest
import torch

from verify.modes.device import device_name
from verify.ops import contract_of

DEVICE = device_name()


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def labels(*shape):
    return torch.zeros(shape, dtype=torch.int64, device=DEVICE)


BAD_CALLS = {
    "add: shapes": lambda add: add(ones(2, 3), ones(4)),
    "add: a string": lambda add: add(ones(2), "1"),
    "mul: shapes": lambda mul: mul(ones(0, 3), ones(2, 3)),
    "mul: devices": lambda mul: mul(ones(2), torch.ones(3, device="meta")),
    "relu: a list": lambda relu: relu([1.0]),
    "axpy: shapes": lambda axpy: axpy(2, ones(2), ones(3)),
    "axpy: shape of out": lambda axpy: axpy(2, ones(2), ones(2), out=ones(3)),
    "axpy: expanded out": lambda axpy: axpy(2, ones(2), ones(2), out=ones(1).expand(2)),
    "softmax: dim": lambda softmax: softmax(ones(2, 3), 2),
    "softmax: dim of a scalar": lambda softmax: softmax(ones(), -2),
    "softmax: integers": lambda softmax: softmax(labels(3), 0),
    "sum: dim": lambda sum: sum(ones(2, 3), (0, -3)),
    "sum: a dim twice": lambda sum: sum(ones(2, 3), (1, -1)),
    "argmax: dim": lambda argmax: argmax(ones(2), 1),
    "argmax: nothing": lambda argmax: argmax(ones(0, 2)),
    "argmax: an empty dim": lambda argmax: argmax(ones(2, 0), 1),
    "cross_entropy: batch": lambda loss: loss(ones(2, 3), labels(3)),
    "cross_entropy: rank of target": lambda loss: loss(ones(2, 3), labels(2, 1)),
    "cross_entropy: size of target": lambda loss: loss(ones(2, 3, 4), labels(2, 5)),
    "cross_entropy: int32 labels": lambda loss: loss(ones(2, 3), labels(2).int()),
    "cross_entropy: float labels": lambda loss: loss(ones(2, 3), ones(2)),
    "cross_entropy: size of weight": lambda loss: loss(ones(2, 3), labels(2), ones(2)),
    "cross_entropy: dtype of weight": lambda loss: loss(ones(2, 3), labels(2), ones(3).double()),
    "cross_entropy: trainable weight": lambda loss: loss(ones(2, 3), labels(2), ones(3).requires_grad_()),
    "cross_entropy: reduction": lambda loss: loss(ones(2, 3), labels(2), reduction="max"),
    "cross_entropy: ignore_index": lambda loss: loss(ones(2, 3), labels(2), ignore_index=1.5),
    "cross_entropy: smoothing": lambda loss: loss(ones(2, 3), labels(2), label_smoothing=1.5),
    "index_add: dim": lambda add: add(ones(2), 1, labels(2), ones(2)),
    "index_add: rank of index": lambda add: add(ones(2), 0, labels(2, 1), ones(2)),
    "index_add: dtype of index": lambda add: add(ones(2), 0, ones(2), ones(2)),
    "index_add: length of index": lambda add: add(ones(2), 0, labels(3), ones(2)),
    "index_add: shape of source": lambda add: add(ones(2, 3), 0, labels(2), ones(2, 4)),
    "index_add: dtype of source": lambda add: add(ones(2), 0, labels(2), ones(2).double()),
    "rms_norm: shape": lambda norm: norm(ones(2, 3), (4,)),
    "rms_norm: rank": lambda norm: norm(ones(3), (2, 3)),
    "rms_norm: no axis": lambda norm: norm(ones(3), ()),
    "rms_norm: an int for a shape": lambda norm: norm(ones(3), 3),
    "rms_norm: weight": lambda norm: norm(ones(2, 3), (3,), ones(4)),
    "layer_norm: rank": lambda norm: norm(ones(3), (2, 3)),
    "layer_norm: bias": lambda norm: norm(ones(2, 3), (3,), ones(3), ones(1, 3)),
    "gelu: approximation": lambda gelu: gelu(ones(2), "fast"),
    "swiglu: shapes": lambda swiglu: swiglu(ones(2, 3), ones(4)),
    "rope: too many angles": lambda rope: rope(ones(2, 5), ones(3), ones(3)),
    "rope: positions": lambda rope: rope(ones(2, 4), ones(3, 2), ones(3, 2)),
    "topk: k": lambda topk: topk(ones(2), 3),
    "topk: negative k": lambda topk: topk(ones(2), -1),
    "topk: dim": lambda topk: topk(ones(2), 1, 1),
    "quantize_fp8: no axis": lambda quantize: quantize(ones()),
    "attention: rank": lambda attention: attention(ones(8), ones(8), ones(8)),
    "attention: head sizes": lambda attention: attention(ones(2, 8), ones(2, 16), ones(2, 16)),
    "attention: lengths": lambda attention: attention(ones(2, 8), ones(2, 8), ones(3, 8)),
    "attention: dtypes": lambda attention: attention(ones(2, 8), ones(2, 8), ones(2, 8).half()),
    "attention: groups unasked": lambda attention: attention(ones(4, 2, 8), ones(2, 2, 8), ones(2, 2, 8)),
    "attention: uneven groups": lambda attention: attention(ones(4, 2, 8), *ones(2, 3, 2, 8), enable_gqa=True),
    "paged_attention: groups": lambda paged: paged(ones(1, 3, 8), *ones(2, 1, 4, 2, 8), labels(1, 1), labels(1)),
    "dropout: p": lambda dropout: dropout(ones(2), 1.5),
    "dropout: p in eval": lambda dropout: dropout(ones(2), -0.1, training=False),
}
KINDS = (IndexError, ValueError, TypeError, RuntimeError)


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_raises_the_kind_of_error_that_torch_raises(kernels, name):
    op, call = name.partition(":")[0], BAD_CALLS[name]
    with pytest.raises(KINDS) as expected:
        call(contract_of(op).reference)
    with pytest.raises(next(kind for kind in KINDS if isinstance(expected.value, kind))):
        call(getattr(kernels, op))


def test_every_argument_is_held_to_its_type(op):
    declared = inspect.signature(op.function)
    given = declared.bind(*op.arguments()).arguments
    for name in declared.parameters:
        with pytest.raises(TypeError, match=rf"^{op.name}\(\): argument '{name}' must be .*, not object$"):
            op.function(**given | {name: object()})


NEAR_MISSES = {
    "is_causal": lambda ops, x: ops.attention(x, x, x, None, 0.0, True),  # torch's positional causal call
    "enable_gqa": lambda ops, x: ops.attention(x, x, x, enable_gqa=1),
    "keepdim": lambda ops, x: ops.sum(x, 0, 1),
    "dim": lambda ops, x: ops.softmax(x, True),
    "k": lambda ops, x: ops.topk(x, 1.0),
    "training": lambda ops, x: ops.dropout(x, 0.5, "no"),
    "dtype": lambda ops, x: ops.sum(x, dtype="float32"),
    "normalized_shape": lambda ops, x: ops.layer_norm(x, (8.0,)),
    "alpha": lambda ops, x: ops.add(x, x, alpha=1j),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_value_that_python_could_coerce_is_refused(kernels, name):
    with pytest.raises(TypeError, match=f"argument '{name}' must be"):
        NEAR_MISSES[name](kernels, ones(2, 8))


def test_numpy_numbers_stand_for_python_ones(kernels):
    x = torch.randn(3, 8, device=DEVICE)
    assert torch.equal(kernels.sum(x, [np.int64(1)]), kernels.sum(x, 1))
    assert torch.equal(kernels.add(x, np.float32(2), alpha=np.int32(3)), x + 6)
    assert torch.equal(kernels.topk(x, torch.tensor(2), np.int8(0)).values, x.topk(2, 0).values)


def test_an_integer_result_is_refused_by_name(kernels):
    with pytest.raises(NotImplementedError, match=r'"add" not implemented for torch\.int64'):
        kernels.add(labels(2), labels(2))


def test_type_promotion(kernels):
    dtypes = torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool
    for first, second, shapes in itertools.product(dtypes[:3], dtypes, [((3,), (3,)), ((3,), ()), ((), (3,))]):
        x, y = ones(*shapes[0], dtype=first) * 3, ones(*shapes[1], dtype=second)
        torch.testing.assert_close(kernels.mul(x, y), x * y, rtol=0, atol=0)


def test_either_operand_may_be_a_number_or_a_cpu_scalar(kernels):
    x, scalar = torch.randn(5, device=DEVICE), torch.tensor(1.5, requires_grad=True)
    torch.testing.assert_close(kernels.add(2, x, alpha=3), 2 + 3 * x)
    torch.testing.assert_close(kernels.mul(scalar.detach(), x), 1.5 * x)
    kernels.mul(x, scalar).sum().backward()
    torch.testing.assert_close(scalar.grad, x.sum().cpu())


@pytest.mark.parametrize("op", ["sum", "softmax"])
@pytest.mark.parametrize("dtypes", [(torch.bfloat16, torch.float32), (torch.float32, torch.float64)], ids=str)
def test_the_dtype_argument(kernels, op, dtypes):
    x = torch.randn(3, 50, dtype=dtypes[0], device=DEVICE, requires_grad=True)
    got, expected = (getattr(module, op)(x, 1, dtype=dtypes[1]) for module in (kernels, torch))
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, x, expected.detach()) for each in (got, expected)))


def test_labels_may_be_bytes_and_a_lone_label_may_have_an_axis(kernels):
    x, target = torch.randn(2, 5, device=DEVICE), labels(2) + 3
    for args in (x, target.byte()), (x[0], target[:1]):
        torch.testing.assert_close(kernels.cross_entropy(*args), torch.nn.functional.cross_entropy(*args))


def test_outputs_keep_the_memory_format(kernels):
    x = torch.randn(2, 3, 4, 5, device=DEVICE).contiguous(memory_format=torch.channels_last)
    for out in kernels.relu(x), kernels.add(x, ones(3, 1, 1)), kernels.dropout(x):
        assert out.stride() == x.stride()


def test_inplace_returns_its_input(kernels):
    x = torch.tensor([-1.0, 2.0], device=DEVICE)
    assert kernels.relu(x, inplace=True) is x
    assert x.tolist() == [0, 2]
    assert kernels.dropout(x, 1.0, inplace=True) is x
    assert x.tolist() == [0, 0]


def test_out_may_be_an_input_or_interleave_with_one(kernels):
    both = torch.arange(8.0, device=DEVICE)
    x, y = both[::2], both[1::2]
    assert kernels.axpy(2, x, y, out=y) is y
    assert both.tolist() == [0, 1, 2, 7, 4, 13, 6, 19]
    assert kernels.axpy(1, x, x, out=ones(0)).tolist() == [0, 4, 8, 12]


def test_out_refuses_a_partial_overlap_and_gradients(kernels):
    x = ones(8)
    with pytest.raises(RuntimeError, match="single memory location"):
        kernels.axpy(2, x[:-1], ones(7), out=x[1:])
    with pytest.raises(RuntimeError, match="automatic differentiation"):
        kernels.axpy(2, ones(8).requires_grad_(), x, out=x)
