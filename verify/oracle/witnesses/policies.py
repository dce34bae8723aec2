"""The choices that set one sound implementation apart from another. The witnesses take them in turn."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    is_fused: bool  # it keeps float32 between steps, and rounds only what enters a product
    is_tiled: bool  # it skips masked terms, multiplies padding, and adds equal terms in several orders
    flushes: bool  # float32 subnormals become zero


POLICIES = (
    Policy(is_fused=False, is_tiled=False, flushes=False),
    Policy(is_fused=True, is_tiled=True, flushes=True),
    Policy(is_fused=False, is_tiled=True, flushes=True),
    Policy(is_fused=True, is_tiled=False, flushes=False),
)
