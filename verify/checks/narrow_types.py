"""For a wrong result: the signs that the kernel computes in a narrower type than that of its inputs."""

from typing import Any

import torch

from verify.checks.trial import Trial
from verify.model.dtypes import TF32
from verify.model.outputs import Output, Role
from verify.oracle.compare import MaybeResults
from verify.oracle.formats import bits, same_bits

_DROPPED_BITS = {"bfloat16": 16, TF32: 13}  # of a float32


def _same(first: MaybeResults, second: MaybeResults, output: Output) -> bool:
    one, other = first.get(output), second.get(output)
    return one is not None and other is not None and same_bits(one, other)


def _ignores_low_bits(trial: Trial, backward: bool, count: int) -> bool:
    """Whether so many last bits of one input change the reference's result and not the kernel's."""

    def with_low_bits(tensor: torch.Tensor, low: int) -> torch.Tensor:
        return (bits(tensor) >> count << count | low).view(torch.float32).where(tensor != 0, tensor)

    def results(values: dict[str, Any]) -> tuple[MaybeResults, MaybeResults]:
        reference = trial.problem.run_reference(trial.experiment, values)
        upstream = {output: gradient for output, (gradient, _) in trial.upstream.items()} if backward else {}
        return trial.again(backward, values=values), reference.gradients(upstream) if backward else reference.native

    for name in (arg.name for arg in trial.case.tensors if arg.dtype == "float32"):
        lows = 0, (1 << count - 1) - 1  # under half a step, so that rounding drops them just as truncation does
        pair = (results({**trial.values, name: with_low_bits(trial.values[name], low)}) for low in lows)
        (ours, theirs), (ours_moved, theirs_moved) = pair
        unmoved = [each for each in theirs if _same(ours, ours_moved, each) and not _same(theirs, theirs_moved, each)]
        if not unmoved:
            continue
        far_moved = trial.again(backward, values={**trial.values, name: trial.values[name] * 0.75})
        if not all(_same(ours, far_moved, each) for each in unmoved):  # or it ignores that input altogether
            return True
    return False


def narrow_types(trial: Trial, output: Output, got: torch.Tensor, native: torch.Tensor) -> tuple[str, ...]:
    """Those whose values alone it gives, or whose bits alone it reads. The narrowest comes first."""

    def fits(tensor: torch.Tensor, name: str) -> bool:
        return tensor.to(getattr(torch, name)).to(tensor.dtype).equal(tensor)

    narrower = ("bfloat16", "float16", "float32") if got.is_floating_point() and got.element_size() > 2 else ()
    found = {name for name in narrower if fits(got, name) and not fits(native, name)}
    found |= {
        name for name, count in _DROPPED_BITS.items() if _ignores_low_bits(trial, output.role is Role.GRADIENT, count)
    }
    return tuple(name for name in ("bfloat16", "float16", TF32, "float32") if name in found)
