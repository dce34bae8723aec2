"""Holds the emulators to what a card gave on edge values.

To record anew, on a GPU: KERNEL_VERIFY_RECORD=tests/modes/card pytest tests/modes/card
"""

import itertools
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch

FORMAT = 1
REALS = [0.0, -0.0, 1.0, -1.5, 2.5, 0.3, -7.7, 300.7, -65520.0, 3e9, -1e19, math.inf, -math.inf, math.nan]
WHOLES = [0, 1, -1, 2, 7, -8, 31, 32, 200, -129, 0x8765, 0x12345678, 0x9ABCDEF1]


def edges(dtype):
    if dtype.is_floating_point:
        limits = torch.finfo(dtype)
        values = torch.tensor([*REALS, limits.max, limits.tiny / 4], dtype=torch.float64)
        if dtype == torch.float8_e4m3fn:  # which has no infinity. Some versions of torch saturate
            values[values.abs() > limits.max] *= math.nan
        return values.to(dtype)
    limits = torch.iinfo(dtype)
    return torch.tensor([*WHOLES, limits.min, limits.max, limits.max // 3]).to(dtype)


@pytest.fixture(scope="session")
def edge_values():
    return edges


@pytest.fixture(scope="session")
def operands():
    """Three tensors: every pair of edge values, and a third that cycles."""

    def make(dtype):
        values = edges(dtype)
        first, second = torch.tensor(list(itertools.product(range(len(values)), repeat=2))).T
        return values[first], values[second], values[(first + 3 * second + 2) % len(values)]

    return make


def bits(tensor):
    return tensor.cpu().contiguous().view(torch.uint8).numpy()


def differing(got, recorded, inputs, tolerance):
    """Any NaN equals any other. An approximation is held to the card only on arguments of everyday size."""
    same = torch.from_numpy((bits(got) == bits(recorded)).reshape(len(got), -1).all(1))
    if got.is_floating_point():
        got, recorded = got.double(), recorded.double()
        same |= got.isnan() & recorded.isnan()
        if tolerance:
            same |= torch.isclose(got, recorded, rtol=tolerance, atol=tolerance)
            for x in inputs:
                same |= x.isfinite() & (x != 0) & ((x.double().abs() > 100) | (x.double().abs() < 1e-3))
    return (~same).nonzero().flatten().tolist()


@pytest.fixture(scope="session")
def held_to_the_card():
    """Takes a file's name, and for each expression its inputs, its results and a tolerance."""

    def hold(name, results):
        if folder := os.environ.get("KERNEL_VERIFY_RECORD"):
            assert torch.cuda.is_available()
            recorded = {key: bits(got) for key, (_, got, _) in results.items()}
            np.savez_compressed(Path(folder, name), format=FORMAT, card=torch.cuda.get_device_name(), **recorded)
            return
        record, complaints = np.load(Path(__file__).with_name(name)), []
        assert record["format"] == FORMAT
        for key, (inputs, got, tolerance) in results.items():
            got, recorded = got.cpu(), torch.from_numpy(record[key]).view(got.dtype)
            if wrong := differing(got, recorded, inputs, tolerance):
                at = wrong[0]
                shown = f"{got[at].item()} for the card's {recorded[at].item()} at {[x[at].item() for x in inputs]}"
                complaints.append(f"{key}: {len(wrong)} differ, as {shown}")
        assert not complaints, "\n".join(complaints)

    return hold
