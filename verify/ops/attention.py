"""attention: softmax(scale * query key^T) value, a tile at a time, so that the scores are never stored.

The forward pass keeps one number for each query, its level, from which the backward pass finds the weights again.
"""

import math
from itertools import compress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from verify.ops.common.arguments import accumulator, autocast_lower, remembered, require_same_dtype
from verify.ops.common.attention_plans import NOTED_TOGETHER, SLOT, Sizes, parts_of_a_group, sweep_of
from verify.ops.common.binding import Backend, Function, Primitive
from verify.ops.common.card import card
from verify.ops.common.heads import require_groups, require_head_sizes, scale_of
from verify.ops.common.layout import Shape
from verify.ops.common.pointwise import broadcast_shape
from verify.ops.sum import sum_into, sum_to_shape

_CACHED_BYTES = 17 << 20  # of keys and values, which stay in a large GPU's cache


@remembered
def _broadcast(query: Shape, key: Shape, value: Shape, grouped: bool) -> tuple[Shape, Shape]:
    """The axes before the last two, of the queries and of the keys and values. The last of each counts the heads."""
    if min(len(query), len(key), len(value)) < 2:
        raise RuntimeError("Expected query, key, and value to all be at least 2 dimensional")
    if grouped and min(len(query), len(key), len(value)) < 3:
        raise IndexError("Dimension out of range: with enable_gqa, query, key and value need an axis of heads")
    require_head_sizes("attention", query[-1], key[-1], value[-1])
    if key[-2] != value[-2]:
        raise RuntimeError(f"attention(): expected as many values as keys, but got {value[-2]} and {key[-2]}")
    shared = broadcast_shape(key[:-2], value[:-2])
    if grouped:
        require_groups("attention", query[-3], shared[-1])
    own = broadcast_shape(query[:-2], (*shared[:-1], 1) if grouped else shared)
    return own, (*own[:-1], shared[-1] if shared else 1)


def _empty(like: Tensor, shape: Shape, by_token: bool) -> Tensor:
    if not by_token:
        return like.new_empty(shape)
    _, heads, rows, depth = shape
    return like.new_empty_strided(shape, (rows * heads * depth, depth, heads * depth, 1))


def _allocate(
    query: Tensor, key: Tensor, value: Tensor, _causal: bool, _scale: float | None, grouped: bool
) -> tuple[Tensor, Tensor]:
    require_same_dtype("attention", query, key, value)
    rows = (*_broadcast(query.shape, key.shape, value.shape, grouped)[0], query.shape[-2])
    # As in torch, so that a model which joins the heads again copies nothing.
    by_token = query.dim() == len(rows) + 1 == 4 and bool(0 < query.stride(1) < query.stride(2))
    return _empty(query, (*rows, value.shape[-1]), by_token), query.new_empty(rows, dtype=accumulator(query.dtype))


def _four_axes(x: Tensor, leading: Shape) -> Tensor:
    """Several batch axes are made one, which copies a tensor whose strides do not allow a view."""
    if len(leading) == 2 and x.shape[:-2] == leading:
        return x
    matrix = x.shape[-2:]
    return x.expand(*leading, *matrix).reshape(math.prod(leading[:-1]), leading[-1] if leading else 1, *matrix)


def _operands(out: Tensor, grouped: bool, query: Tensor, key: Tensor, value: Tensor, *grad: Tensor) -> tuple[Any, ...]:
    """The tensors, then their strides, then the sizes."""
    own, shared = _broadcast(query.shape, key.shape, value.shape, grouped)
    query, key, value = _four_axes(query, own), _four_axes(key, shared), _four_axes(value, shared)
    tensors = (query, key, value, *(_four_axes(each, own) for each in grad))
    batches, heads, queries, depth = query.shape
    _, kv_heads, keys, value_depth = value.shape
    together = max(1, _CACHED_BYTES // (max(keys, queries, 1) * (depth + value_depth + 1) * query.itemsize))
    counts = Sizes(batches, heads, kv_heads, queries, keys, depth, value_depth, together, int(not out.is_contiguous()))
    return *tensors, *(x.stride() for x in tensors), counts


def _launch(
    backend: Backend, outputs: tuple[Tensor, Tensor], query: Tensor, key: Tensor, value: Tensor, causal: bool,
    scale: float | None, grouped: bool,
) -> None:  # fmt: skip
    launcher = backend.launcher("attention", "attention_forward")
    operands = _operands(outputs[0], grouped, query, key, value)
    launcher(*outputs, *operands, scale_of(scale, query.shape[-1]), causal, query.dtype)


def _save(ctx: Any, outputs: tuple[Tensor, Tensor], query: Tensor, key: Tensor, value: Tensor, *options: Any) -> None:
    ctx.options = options
    ctx.mark_non_differentiable(outputs[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*outputs, query, key, value)


def _allocate_gradients(
    _grad: Tensor, out: Tensor, _levels: Tensor, query: Tensor, key: Tensor, value: Tensor, *options: Any
) -> tuple[Tensor, ...]:
    own, shared = _broadcast(query.shape, key.shape, value.shape, options[-1])
    wholes, by_token = ((query, own), (key, shared), (value, shared)), not out.is_contiguous()
    return tuple(_empty(x, (*leading, *x.shape[-2:]), by_token) for x, leading in wholes)


def _launch_gradients(
    backend: Backend, gradients: tuple[Tensor, ...], grad: Tensor, out: Tensor, levels: Tensor, query: Tensor,
    key: Tensor, value: Tensor, causal: bool, scale: float | None, grouped: bool,
) -> None:  # fmt: skip
    operands, queries = _operands(out, grouped, query, key, value, grad), levels.shape[-1]
    notes = levels.new_empty((*levels.shape[:-1], queries + -queries % NOTED_TOGETHER, 2))
    counts, own_card, sums, turns = operands[-1], card(query.get_device()), None, None
    parts = parts_of_a_group(counts, causal, own_card)
    sweep = sweep_of(counts.in_parts(parts), query.dtype, causal, own_card, backend.sweeps_only_long)
    d_query, *shared = gradients
    shares = [levels.new_empty(parts * each.numel()) for each in shared] if parts > 1 else shared
    if slots := counts.batches * counts.heads * sweep.slots:
        sums, turns = levels.new_empty((slots, SLOT)), levels.new_empty(slots + 1, dtype=torch.int32)
    options = scale_of(scale, query.shape[-1]), causal, query.dtype
    launcher = backend.launcher("attention_backward", "attention_backward")
    launcher(d_query, *shares, notes, out, levels, *operands, parts, *options, sums, turns, sweep)
    if parts > 1:
        for gradient, share in zip(shared, shares, strict=True):
            of_a_head = gradient.shape[-1] * (1 if counts.by_token else counts.keys)
            sum_into(backend, gradient, share.view(-1, parts, of_a_head), (1,))


def _are_broadcast(inputs: list[Tensor], grouped: bool) -> list[bool]:
    own, shared = _broadcast(*(x.shape for x in inputs), grouped)
    wholes = zip(inputs, (own, shared, shared), strict=True)
    return [math.prod(x.shape[:-2]) < math.prod(leading) for x, leading in wholes]


def _backward(backend: Backend, ctx: Any, grad: Tensor | None, _levels: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 6
    tensors = [grad, *ctx.saved_tensors]
    inputs = tensors[3:]
    if grad.dtype == torch.float16 and any(compress(_are_broadcast(inputs, ctx.options[-1]), ctx.needs_input_grad)):
        tensors = [each.float() for each in tensors]  # the terms of a sum below can lie outside that type's range
    gradients = backend.operator(ATTENTION_BACKWARD)(*tensors, *ctx.options)
    summed = [sum_to_shape(backend, each, x.shape) for each, x in zip(gradients, inputs, strict=True)]
    return *summed, None, None, None


_INPUTS = "Tensor query, Tensor key, Tensor value, bool causal, float? scale, bool grouped"
ATTENTION = Primitive(f"attention({_INPUTS}) -> (Tensor, Tensor)", _allocate, _launch, _save, _backward)
ATTENTION_BACKWARD = Primitive(
    f"attention_backward(Tensor grad, Tensor out, Tensor levels, {_INPUTS}) -> (Tensor, Tensor, Tensor)",
    _allocate_gradients,
    _launch_gradients,
)


def bind(backend: Backend) -> Function:
    call = backend.operator(ATTENTION)

    def attention(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """As `F.scaled_dot_product_attention`, with no mask tensor and no dropout."""
        tensors = autocast_lower(query), autocast_lower(key), autocast_lower(value)
        return call(*tensors, is_causal, scale, enable_gqa)[0]

    return attention


def reference(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)
