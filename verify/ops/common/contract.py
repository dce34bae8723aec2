"""What the verifier and the benchmarks know of a built-in op. Each `ops/contracts/<op>.py` defines one `CONTRACT`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from verify.inputs.forms import Form


@dataclass(frozen=True)
class Workload:
    """One benchmark size."""

    name: str
    form: Form  # with numbers for all axes
    dtype: str = "bfloat16"
    flops: int | None = None  # of the forward pass; None for a memory-bound op
    varied: int | None = None  # the size that a plot makes smaller: by default the first in the name, and with 0 none
    backward_factor: float = 2  # a product's backward pass is one of the same size for each operand


@dataclass(frozen=True)
class Contract:
    name: str
    reference: Callable[..., Any]  # plain torch, with the op's own arguments
    # The plainest call first. `like=` keeps the forms that the user's kernel has parameters for.
    forms: tuple[Form, ...]
    rare_forms: tuple[Form, ...] = field(default=(), kw_only=True)  # asked of the built-in kernels, and not by `like=`
    # For kernels that take only one kind of input: `like="op:kind"` asks for these forms alone.
    kinds: Mapping[str, tuple[Form, ...]] = field(default_factory=dict, kw_only=True)
    workloads: tuple[Workload, ...] = ()
    peers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # timed on a GPU, beside the reference
