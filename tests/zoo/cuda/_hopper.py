"""The product in _source/hopper.cu, which has a switch for each fault of protocol."""

import functools
from pathlib import Path

import torch

from verify.modes.cuda import library

# In the order of the source's own list.
FAULTS = (None, "early_read", "early_refill", "wrong_phase", "wrong_byte_count", "missing_proxy_fence")
FAULTS += ("missing_wgmma_fence", "early_accumulator", "early_exit", "early_load", "lost_arrival")


def product(fault, a, b):
    assert a.dtype == b.dtype == torch.half and (len(a), len(b)) == (128, 16) and a.shape[1] == b.shape[1]
    a, b, out = a.contiguous(), b.contiguous(), a.new_empty(128, 16, dtype=torch.float)
    launch = library.load(Path(__file__).parent / "_source" / "hopper.cu").launcher("product", "PPPiiP")
    launch(
        out.data_ptr(), a.data_ptr(), b.data_ptr(), a.shape[1], FAULTS.index(fault), library.current_stream(a.device)
    )
    return out


def both(fault):
    return functools.partial(product, fault), functools.partial(product, None)


def reference(a, b):
    return 2 * a.float() @ b.float().T


def examples():
    """Five steps of depth, so that each of the two stages is filled again."""
    return [torch.randn(128, 320).half(), torch.randn(16, 320).half()]
