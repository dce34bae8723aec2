"""What a launch needs to know of its GPU."""

import functools
from typing import NamedTuple

import torch

from verify.model.cards import SHOWN_MULTIPROCESSORS
from verify.modes.device import emulated_card


class Card(NamedTuple):
    multiprocessors: int
    arch: int  # 86 for sm_86

    @property
    def hopper(self) -> bool:
        """It has wgmma, TMA, and over 200 KiB of shared memory a block."""
        return self.arch // 10 == 9

    @property
    def converts_fp8(self) -> bool:
        return self.arch >= 89


@functools.cache
def _installed(gpu: int) -> Card:
    properties = torch.cuda.get_device_properties(gpu)
    return Card(properties.multi_processor_count, 10 * properties.major + properties.minor)


def card(gpu: int) -> Card:
    """An emulated one has so few multiprocessors that small problems take the paths of large ones."""
    return _installed(gpu) if gpu >= 0 else Card(SHOWN_MULTIPROCESSORS, emulated_card().arch)
