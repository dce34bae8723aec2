"""How small an error a case would have seen."""

import torch

from verify.model.outputs import Output
from verify.oracle.compare import MaybeResults, comparable
from verify.oracle.envelope import Envelope
from verify.torch_private import without_function_modes

# How many witnesses to hear, and by how much all 64 may allow more than those.
_OF_A_CHEAP_CASE, _OF_A_DEAR_ONE = (12, 1.5), (4, 2.5)
_CHEAP_SECONDS = 0.02  # nominal, of one witness


def resolutions(envelope: Envelope, results: MaybeResults) -> dict[Output, float | None]:
    """For results that have passed: the least r for which each float one, times 1 + r, would have failed.

    None for one whose exact value is within its tolerance of zero.
    """
    found = {}
    with without_function_modes(), torch.no_grad():
        wanted, growth = _OF_A_CHEAP_CASE if envelope.source.seconds <= _CHEAP_SECONDS else _OF_A_DEAR_ONE
        for output, got in comparable(envelope, results).items():
            if got.is_floating_point() and got.element_size() > 1 and got.numel():
                piece = next(envelope.pieces(output))  # one piece that fails is enough
                while piece.witnesses < wanted and piece.hear_another():
                    pass
                found[output] = piece.comparer.resolution(piece.of(got), growth)
    return found
