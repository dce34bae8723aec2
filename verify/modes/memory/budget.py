"""One limit on a process's device memory, shared by torch's allocator and the guarded tensors that lie outside it."""

from dataclasses import dataclass

import torch

_LEAST = 512 << 20  # cuBLAS's workspaces, and 2 MB for each guarded tensor of a small case


@dataclass
class Budget:
    limit: int | None = None
    guarded: int = 0  # bytes that are mapped now

    def hold_to(self, limit: int) -> None:
        self.limit = max(limit, _LEAST)
        self.make_room(0)

    def make_room(self, size: int) -> None:
        """For `size` more guarded bytes. Torch gets the rest, and frees its own cache before it runs out."""
        if self.limit is None:
            return
        left = self.limit - self.guarded - size
        if torch.cuda.memory_reserved() > left:
            torch.cuda.empty_cache()
        if size and torch.cuda.memory_reserved() > left:
            raise torch.OutOfMemoryError("out of memory for a guarded tensor")
        card = torch.cuda.get_device_properties(torch.cuda.current_device())
        torch.cuda.set_per_process_memory_fraction(min(max(left, 0) / card.total_memory, 1.0))


BUDGET = Budget()
