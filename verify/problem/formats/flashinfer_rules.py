"""The problems that FlashInfer-Bench judges by rules of their own: low bits, top-k, sparse attention, sampling."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from verify.problem.formats.problem_files import ProblemDefinition
from verify.problem.formats.problem_values import Distribution, Shape
from verify.torch_private import tree_leaves

Inputs = Mapping[str, Any]

_TOLERANCE = 1e-2  # an element matches if either its absolute or its relative error is within it
_MATCHED_IN_LOW_BITS = 0.95
_BEYOND_THE_NUCLEUS = 0.05  # of the mass
_SCALE_BYTES = 4
INDEX_CACHE = "k_index_cache_fp8"


def _is_near(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    got, expected = got.float(), expected.float()
    allowed = _TOLERANCE * expected.abs().clamp(min=1).nan_to_num(0, 0)
    return ((got - expected).abs() <= allowed) | (got == expected)


def _matched(got: torch.Tensor, expected: torch.Tensor) -> float:
    return float(_is_near(got, expected).float().mean()) if got.numel() else 1.0


def _pairs(got: Any, expected: Any) -> list[tuple[torch.Tensor, torch.Tensor]]:
    ours, theirs = tree_leaves(got), tree_leaves(expected)
    assert len(ours) == len(theirs), f"{len(ours)} results, should be {len(theirs)}"
    for result, wanted in zip(ours, theirs, strict=True):
        assert isinstance(result, torch.Tensor), f"a result is {type(result).__name__}, should be a tensor"
        assert result.shape == wanted.shape, (
            f"a result has shape {tuple(result.shape)}, should have {tuple(wanted.shape)}"
        )
        assert result.dtype == wanted.dtype, f"a result is {result.dtype}, should be {wanted.dtype}"
    return list(zip(ours, theirs, strict=True))


def _mostly_matches(got: Any, expected: Any, inputs: Inputs) -> None:
    for result, wanted in _pairs(got, expected):
        assert not (wanted.float().isfinite() & ~result.float().isfinite()).any(), "a result is not finite"
        share = _matched(result.float().where(wanted.float().isfinite(), 0), wanted.float().nan_to_num(0, 0, 0))
        assert share >= _MATCHED_IN_LOW_BITS, f"{share:.1%} of a result matches, and {_MATCHED_IN_LOW_BITS:.0%} must"


def _packed_keys(shape: Shape) -> torch.Tensor:
    """Each page holds the e4m3 codes of all its tokens, and then a float32 scale for each."""
    pages, tokens, width = shape[0], shape[1], shape[-1] - _SCALE_BYTES
    keys = torch.randn(pages, tokens, width)
    scales = keys.abs().amax(2, keepdim=True).clamp(min=1e-4) / torch.finfo(torch.float8_e4m3fn).max
    parts = (keys / scales).to(torch.float8_e4m3fn), scales
    return torch.cat([part.flatten(1).view(torch.int8) for part in parts], 1).view(shape)


PACKED_KEYS = Distribution(_packed_keys, has_structure=True)


def _scores(indices: torch.Tensor, inputs: Inputs) -> torch.Tensor:
    """In descending order, with -inf for padding."""
    cache = inputs[INDEX_CACHE]
    tokens, width, pages = cache.shape[1], cache.shape[-1] - _SCALE_BYTES, cache.flatten(1)
    codes = pages[:, : tokens * width].reshape(-1, width).contiguous().view(torch.float8_e4m3fn)
    scales = pages[:, tokens * width :].reshape(-1, _SCALE_BYTES).contiguous().view(torch.float32)
    keys = (codes.float() * scales)[indices.clamp(min=0).long()]
    by_head = torch.einsum("bhd,bkd->bhk", inputs["q_index_fp8"].float(), keys).relu()
    scores = torch.einsum("bhk,bh->bk", by_head, inputs["weights"].float())
    return scores.masked_fill(indices < 0, -torch.inf).sort(descending=True).values


def _picks_as_well(got: Any, expected: Any, inputs: Inputs) -> None:
    indices, wanted = _pairs(got, expected)[0]
    tokens = inputs[INDEX_CACHE].shape[1]
    for row, (picked, table, length) in enumerate(zip(indices, inputs["block_table"], inputs["seq_lens"], strict=True)):
        own = (table[:, None].long() * tokens + torch.arange(tokens, device=table.device)).flatten()[: int(length)]
        picked = picked[picked >= 0].long()
        assert torch.isin(picked, own).all(), f"row {row} picks a token that is not in its sequence"
        may_repeat = len(own.unique()) < len(own)  # a page table that was drawn at random
        assert may_repeat or len(picked.unique()) == len(picked), f"row {row} picks a token twice"
    assert _matched(_scores(indices, inputs), _scores(wanted, inputs)) == 1, "the tokens that it picks score otherwise"


def _matches_as_far_as_it_goes(got: Any, expected: Any, inputs: Inputs) -> None:
    """It may leave out the second result, the log-sum-exp."""
    ours = tree_leaves(got)
    for result, wanted in _pairs(ours, tree_leaves(expected)[: max(len(ours), 1)]):
        assert _is_near(result, wanted).all(), "a result is not within 0.01 or 1% of the reference's"


def is_an_indexer(definition: ProblemDefinition) -> bool:
    return definition.name.startswith("dsa_topk_indexer") and INDEX_CACHE in definition.inputs


def comparison_for(definition: ProblemDefinition, is_handed_outputs: bool = True) -> Callable[..., None] | None:
    """In place of the oracle."""
    if is_an_indexer(definition):
        rule = _picks_as_well
    elif "moe_fp8_block_scale" in definition.name:
        rule = _mostly_matches
    elif definition.name.startswith("dsa_sparse_attention") and not is_handed_outputs:
        rule = _matches_as_far_as_it_goes
    else:
        return None
    return lambda got, expected, *given: rule(got, expected, dict(zip(definition.inputs, given, strict=False)))


def _may_be_drawn(definition: ProblemDefinition, *given: Any) -> torch.Tensor:
    inputs, name = dict(zip(definition.inputs, given, strict=False)), definition.name.lower()
    probs = inputs["probs"].reshape(-1, inputs["probs"].shape[-1])
    (ordered, order), allowed = probs.sort(descending=True), torch.ones_like(probs, dtype=torch.bool)
    if "top_k" in name and "top_k" in inputs:
        k = torch.as_tensor(inputs["top_k"], device=probs.device).long().reshape(-1, 1).expand(len(probs), 1)
        allowed &= (k <= 0) | (probs >= ordered.gather(1, (k - 1).clamp(0, probs.shape[1] - 1)))
    if "top_p" in name and "top_p" in inputs:
        p = torch.as_tensor(inputs["top_p"], device=probs.device).reshape(-1, 1)
        is_inside = (ordered.cumsum(1) <= p + _BEYOND_THE_NUCLEUS) | (p <= 0) | (p >= 1)
        allowed &= torch.empty_like(allowed).scatter_(1, order, is_inside)
    return allowed & (probs > 0)


def support_for(definition: ProblemDefinition) -> Callable[..., torch.Tensor] | None:
    """Given a sampler's arguments, the tokens of each row that it may draw even if the reference does not."""
    is_a_sampler = definition.op_type == "sampling" and "probs" in definition.inputs
    return functools.partial(_may_be_drawn, definition) if is_a_sampler else None
