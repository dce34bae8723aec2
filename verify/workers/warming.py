"""What a worker can do before it is known which solution it will hold."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F

from verify.modes.active import running_kernels
from verify.modes.device import current_mode
from verify.modes.triton import adapter
from verify.oracle.compare import compare
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Envelope
from verify.oracle.resolution import resolutions
from verify.problem.callee import returned


def _judge_something() -> None:
    """CUDA loads each of torch's kernels, and cuBLAS and cuDNN their own, on first use."""
    x, weight = torch.rand(4, 8, 32, 32, device="cuda"), torch.rand(8, 8, 3, 3, device="cuda")
    envelope = Envelope(
        lambda given: returned((F.conv2d(given(x), given(weight), padding=1) @ given(x)).relu()),
        None,
        [x.dtype],
        Precision(),
    )
    results = {output: value * (1 + 2**-23) for output, value in envelope.native.items()}
    compare(envelope, results)
    resolutions(envelope, results)


def warm_up() -> None:
    """A failure here will show again where it can be reported."""
    with contextlib.suppress(Exception), running_kernels():
        if current_mode() == "gpu":
            _judge_something()
            adapter.start_the_driver()
            with torch.profiler.profile():
                torch.cuda.synchronize()


def receive(sources: Mapping[str, bytes]) -> None:
    """Into a sandbox that was opened before they were known."""
    for path, content in sources.items():
        if not os.path.exists(path):
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(content)
