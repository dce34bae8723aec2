"""A Llama-style decoder on the ops of one backend."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from verify.ops import backends, contract_of

# From queries, keys and values of (batch, position, head, feature), in a layer of that number.
Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Dimensions:
    width: int
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads


def ops_of(backend: str) -> Any:
    """For torch, the references that the kernels are checked against."""
    if backend != "torch":
        return importlib.import_module(backends()[backend])
    names = ["add", "linear", "cross_entropy", "rms_norm", "swiglu", "rope", "topk", "attention", "paged_attention"]
    return SimpleNamespace(**{name: contract_of(name).reference for name in names})


class Layer(nn.Module):
    """The layers of torch.nn only hold and initialise the parameters."""

    def __init__(self, size: Dimensions) -> None:
        super().__init__()
        self.attention_norm, self.hidden_norm = nn.RMSNorm(size.width), nn.RMSNorm(size.width)
        self.to_heads = nn.Linear(size.width, (size.heads + 2 * size.kv_heads) * size.head_size, bias=False)
        self.from_heads = nn.Linear(size.width, size.width, bias=False)
        self.to_hidden = nn.Linear(size.width, 2 * size.hidden, bias=False)
        self.from_hidden = nn.Linear(size.hidden, size.width, bias=False)


class Decoder(nn.Module):
    def __init__(self, ops: Any, size: Dimensions) -> None:
        super().__init__()
        self.ops, self.size = ops, size
        self.embedding = nn.Embedding(size.vocabulary, size.width)
        self.layers: Any = nn.ModuleList(Layer(size) for _ in range(size.layers))
        self.last_norm, self.to_logits = nn.RMSNorm(size.width), nn.Linear(size.width, size.vocabulary, bias=False)

    def _attend_to_all(self, _layer: int, *tensors: Tensor) -> Tensor:
        by_head = [each.transpose(1, 2) for each in tensors]
        return self.ops.attention(*by_head, is_causal=True, enable_gqa=True).transpose(1, 2)

    def forward(self, tokens: Tensor, first: int = 0, attend: Attend | None = None) -> Tensor:
        """The logits of each next token. `tokens` stand from position `first` on."""
        ops, attend, size = self.ops, attend or self._attend_to_all, self.size
        width, head_size, counts = (size.width,), size.head_size, [size.heads, size.kv_heads, size.kv_heads]
        positions = torch.arange(first, first + tokens.shape[1], device=tokens.device)
        angles = positions[:, None, None] * 1e4 ** -(torch.arange(0, head_size, 2, device=tokens.device) / head_size)
        turn = angles.cos(), angles.sin()
        x = F.embedding(tokens, self.embedding.weight)
        for number, layer in enumerate(self.layers):
            heads = ops.linear(ops.rms_norm(x, width, layer.attention_norm.weight), layer.to_heads.weight)
            query, key, value = heads.unflatten(-1, (-1, head_size)).split(counts, 2)
            mixed = attend(number, ops.rope(query, *turn), ops.rope(key, *turn), value)
            x = ops.add(x, ops.linear(mixed.flatten(2), layer.from_heads.weight))
            hidden = ops.linear(ops.rms_norm(x, width, layer.hidden_norm.weight), layer.to_hidden.weight)
            x = ops.add(x, ops.linear(ops.swiglu(*hidden.chunk(2, -1)), layer.from_hidden.weight))
        return ops.linear(ops.rms_norm(x, width, self.last_norm.weight), self.to_logits.weight)
