"""The sizes of a small decoder, and a paged cache for it. The decoder is the one that `kernel-verify bench` times."""

import torch
from torch import Tensor

from verify.timing.decoder import Decoder, Dimensions, ops_of

PAGE_SIZE = 16


def small_decoder(backend: str, characters: int) -> Decoder:
    size = Dimensions(width=128, hidden=256, layers=2, heads=4, kv_heads=2, vocabulary=characters)
    return Decoder(ops_of(backend), size)


class PagedCache:
    """The keys and values of one sequence, in shuffled pages. Slots that are not yet written hold NaN."""

    def __init__(self, model: Decoder, most_tokens: int) -> None:
        device, pages = model.embedding.weight.device, -(-most_tokens // PAGE_SIZE)
        self.model, self.length, self.pages = model, 0, torch.randperm(pages).tolist()
        self.table = torch.tensor([self.pages], device=device)
        shape = model.size.layers, 2, pages, PAGE_SIZE, model.size.kv_heads, model.size.head_size
        self.tensors = torch.full(shape, torch.nan, device=device)

    def _attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = self.tensors[layer]
        place = self.pages[self.length // PAGE_SIZE], self.length % PAGE_SIZE
        keys[place], values[place] = key[0, 0], value[0, 0]
        lengths = self.table.new_full([1], self.length + 1)
        return self.model.ops.paged_attention(query[:, 0], keys, values, self.table, lengths)[:, None]

    def logits_after(self, tokens: list[int]) -> Tensor:
        """Takes in those of `tokens` that it has not seen."""
        for token in tokens[self.length :]:
            logits = self.model(self.table.new_tensor([[token]]), self.length, self._attend)
            self.length += 1
        return logits[0, -1]
