"""How small an error a case would have seen."""

import math

from verify.model.outputs import Output
from verify.oracle.compare import MaybeResults, comparable
from verify.oracle.envelope import Envelope
from verify.oracle.quiet import judging

# Up to so many nominal seconds a witness: how many to hear, and by how much all 64 may allow more than those.
_HEARD = ((0.02, 12, 1.5), (0.5, 4, 2.5), (math.inf, 2, 3.0))


def resolutions(envelope: Envelope, results: MaybeResults) -> dict[Output, float | None]:
    """For results that have passed: the least r for which each float one, times 1 + r, would have failed.

    None for one whose exact value is within its tolerance of zero.
    """
    found = {}
    with judging():
        wanted, growth = next(rest for most, *rest in _HEARD if envelope.source.seconds <= most)
        for output, got in comparable(envelope, results).items():
            if got.is_floating_point() and got.element_size() > 1 and got.numel():
                piece = next(envelope.pieces(output))  # one piece that fails is enough
                while piece.witnesses < wanted and piece.hear_another():
                    pass
                found[output] = piece.comparer.resolution(piece.of(got), growth)
    return found
