"""Launches a compiled kernel again with little work on the host. It holds the private names of Triton's launcher."""

import inspect
from collections.abc import Sequence
from typing import Any

import triton
from torch import Tensor
from triton.backends.nvidia import driver

from verify.ops.common.binding import Function

# Its launcher spends 3 us of Python on each descriptor, and asks the driver about each pointer. Each release lays out
# the launcher's arguments in its own way, so any other is called as Triton calls it.
_IS_KNOWN = triton.__version__.startswith("3.6.")
_MOST_ADDRESSES = 256


def _encoder(metadata: dict[str, Any]) -> Function:
    """From a descriptor to the arguments that stand for it. Only its address may change from call to call."""
    encoded: dict[int, list[Any]] = {}

    def encode(descriptor: Any) -> list[Any]:
        address = descriptor.base.data_ptr()
        if arguments := encoded.get(address):
            return arguments
        if len(encoded) >= _MOST_ADDRESSES:
            encoded.clear()
        arguments = encoded[address] = driver.make_tensordesc_arg(descriptor, metadata)
        return arguments

    return encode


def relauncher(compiled: Any, programs: int, leading: Sequence[Any], settled: Sequence[Any]) -> Function:
    """A function of a stream, and of arguments of the same kinds as `leading`."""
    run, maps = compiled.run, list(getattr(compiled.metadata, "tensordesc_meta", None) or ())
    is_descriptor = [hasattr(value, "block_shape") for value in leading]
    if not _IS_KNOWN or run.global_scratch_size or run.profile_scratch_size or sum(is_descriptor) != len(maps):
        handles = compiled.function, compiled.packed_metadata, None, None, None
        return lambda stream, *given: run(programs, 1, 1, stream, *handles, *given, *settled)

    options = run.launch_cooperative_grid, run.launch_pdl
    scope = {
        "launch": inspect.getclosurevars(run.launch).nonlocals["launcher"] if maps else run.launch,
        "handles": (compiled.function, *options, None, None, compiled.packed_metadata, None, None, None),
        "settled": settled,
    }
    names, passed = [f"argument{position}" for position in range(len(leading))], []
    for name, value, is_mapped in zip(names, leading, is_descriptor, strict=True):
        if is_mapped:
            scope[f"encode_{name}"] = _encoder(maps.pop(0))
            passed.append(f"*encode_{name}({name})")
        else:
            passed.append(f"{name}.data_ptr()" if isinstance(value, Tensor) else name)
    # Written out, because a loop over the arguments costs as much as the launch.
    call = f"launch({programs}, 1, 1, stream, *handles, {', '.join(passed)}, *settled)"
    return eval(f"lambda stream, {', '.join(names)}: {call}", scope)
