"""The cards that can be emulated."""

from dataclasses import dataclass

from verify.errors import unknown


@dataclass(frozen=True)
class Card:
    arch: int  # 86 for sm_86
    name: str
    shared_bytes: int  # of one block, once a kernel has opted in
    threads: int  # that a multiprocessor holds
    blocks: int
    multiprocessors: int
    gigabytes: int


CARDS = {
    "sm_80": Card(80, "A100", 163 << 10, 2048, 32, 108, 80),
    "sm_86": Card(86, "RTX 3090", 99 << 10, 1536, 16, 82, 24),
    "sm_89": Card(89, "RTX 4090", 99 << 10, 1536, 24, 128, 24),
    "sm_90": Card(90, "H100", 227 << 10, 2048, 32, 132, 80),
    "sm_100": Card(100, "B200", 227 << 10, 2048, 32, 148, 180),
    "sm_120": Card(120, "RTX 5090", 99 << 10, 1536, 24, 170, 32),
}
DEFAULT_ARCH = "sm_90"
# What every emulated card says that it has. With so few, a resident block takes a second tile at small sizes.
SHOWN_MULTIPROCESSORS = 4


def arch_named(written: object) -> str:
    if not isinstance(written, str) or written not in CARDS:
        raise unknown("arch", written, CARDS)
    return written
