"""Spares each solution the oracle's work on a large case: that is done once, where no solution's code runs.

The bounds lie inside the oracle's tolerance at every element. So a result within them is one that the oracle would
accept, and any other goes to the oracle itself. They never fail a result.
"""

import math
from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F

from verify.errors import raise_if_out_of_memory
from verify.model.leeway import Bounds, Leeway
from verify.model.outputs import Output
from verify.model.plan import Experiment
from verify.modes.device import device_name
from verify.modes.exceptions import is_driver_error
from verify.oracle.envelope import Envelope, Results
from verify.oracle.formats import bits, roundoff, same_bits
from verify.oracle.quiet import judging
from verify.oracle.resolution import resolutions
from verify.problem.expected import expected_of
from verify.problem.problem import Candidate
from verify.problem.reference import Reference

_STRETCHES = 2**16  # of each result
_MOST_RESULTS = 8  # in floats
_AT_ONCE = 2**26  # elements
_ROUNDED_DOWN = 1 - 2**-20  # covers the roundings in making a bound and in using it
_WITNESSES, _OF_A_DEAR_CASE, _DEAR_SECONDS = 8, 4, 0.02
_SAMPLE, _SAMPLED_ROWS = 2**14, 16
_MOST_LEAN = 32  # roundings. The oracle allows any kernel eight times that


def _fingerprint(reference: Reference) -> int:
    tensors = [*filter(torch.is_tensor, reference.values.values()), *reference.native.values()]
    sums = [part.sum() for each in tensors for part in _words(each).split(_AT_ONCE)]
    return hash(tuple(sorted(torch.stack([each.to(device_name()) for each in sums]).tolist())))


def _words(tensor: torch.Tensor) -> torch.Tensor:
    flat = bits(tensor).flatten()
    is_aligned = flat.nbytes % 8 == 0 and flat.data_ptr() % 8 == 0 and flat.stride() == (1,)
    return flat.view(torch.int64) if is_aligned and len(flat) else flat


def _stretches(tensor: torch.Tensor, padding: float) -> Iterator[torch.Tensor]:
    """A few rows at a time, each of them a stretch."""
    length = math.ceil(tensor.numel() / _STRETCHES)
    for part in tensor.flatten().split(max(_AT_ONCE // length, 1) * length):
        yield (F.pad(part, (0, -len(part) % length), value=padding) if len(part) % length else part).view(-1, length)


def _slack(envelope: Envelope, output: Output) -> torch.Tensor:
    """What torch's own error leaves of each element's tolerance."""
    slack = torch.zeros_like(envelope.native[output], memory_format=torch.contiguous_format)
    wanted = _OF_A_DEAR_CASE if envelope.source.seconds > _DEAR_SECONDS else _WITNESSES
    for piece in envelope.pieces(output):
        while piece.witnesses < wanted and piece.hear_another():
            pass
        if piece.comparer.lean(piece.native) is None:
            error, tolerance = piece.comparer.excess(piece.native)
            piece.of(slack).copy_((tolerance - error).nan_to_num_(0, 0, 0).clamp_(0, torch.finfo(slack.dtype).max))
    return slack


def _packed(parts: Iterable[torch.Tensor]) -> bytes:
    bounds = torch.cat(list(parts)).nan_to_num_(0, 0, 0) * _ROUNDED_DOWN
    return bounds.masked_fill_(bounds < torch.finfo(bounds.dtype).tiny, 0).cpu().numpy().tobytes()


def _bounds(envelope: Envelope, output: Output, resolution: float | None) -> Bounds:
    pairs = list(
        zip(_stretches(_slack(envelope, output), math.inf), _stretches(envelope.native[output], 0), strict=True)
    )
    shares = ((slack / native.abs()).nan_to_num_(math.inf, math.inf).amin(1) for slack, native in pairs)
    return Bounds(_packed(slack.amin(1) for slack, _ in pairs), _packed(shares), resolution)


def _is_plain(reference: Reference) -> bool:
    """Its tolerances do not depend on the result that is judged, and half types are not watched for a bias."""
    floats = [value for value in reference.native.values() if value.is_floating_point()]
    if reference.is_random or reference.precision.fixed or len(floats) > _MOST_RESULTS:
        return False
    return all(value.dtype == torch.float32 and value.layout == torch.strided and value.numel() for value in floats)


def leeway_of(candidate: Candidate, experiment: Experiment, is_wanted: bool) -> tuple[bool, Leeway | None]:
    """With whether the reference takes these inputs. If that costs the GPU's context, it raises."""
    try:
        problem = candidate.problem.for_case(experiment.case)
        reference = expected_of(problem, experiment)
    except Exception as error:
        raise_if_out_of_memory(error)
        if is_driver_error(error):
            raise
        return False, None
    if not is_wanted or problem.compare is not None or not _is_plain(reference) or not reference.is_finite:
        return True, None
    with judging():
        envelope = reference.envelope
        may_return_picks = envelope.picks and not all(each.is_floating_point() for each in envelope.native.values())
        if envelope.is_open or may_return_picks:
            return True, None
        finest = resolutions(envelope, envelope.native)
        bounds = {output: _bounds(envelope, output, resolution) for output, resolution in finest.items()}
        return True, None if envelope.is_black_box else Leeway(_fingerprint(reference), bounds)


def keep(candidate: Candidate, leeways: Iterable[Leeway]) -> None:
    candidate.leeways[:] = leeways


def _leans(got: torch.Tensor, native: torch.Tensor) -> bool:
    ours, theirs = (each.flatten()[:: got.numel() // _SAMPLE | 1].double() for each in (got, native))
    rows = (ours / theirs - 1).chunk(_SAMPLED_ROWS)
    lean = torch.stack([row.nanmedian() for row in rows]).nan_to_num_(0).abs_().max()
    return float(lean) > _MOST_LEAN * roundoff(got.dtype)


def _is_within(got: torch.Tensor, native: torch.Tensor, bounds: Bounds) -> bool:
    packed = (torch.frombuffer(bytearray(each), dtype=torch.float32) for each in (bounds.absolute, bounds.relative))
    (absolute, relative), done = (each.to(native.device)[:, None] for each in packed), 0
    for ours, theirs in zip(_stretches(got, 0), _stretches(native, 0), strict=True):
        rows, done = slice(done, done + len(ours)), done + len(ours)
        allowed = theirs.abs().mul_(relative[rows]).clamp_(min=absolute[rows])
        if not ((ours - theirs).abs_() <= allowed).all():
            return False
    return not _leans(got, native)


def resolutions_if_right(
    leeways: Iterable[Leeway], reference: Reference, results: Results
) -> dict[Output, float | None] | None:
    """None unless the results are surely right."""
    if not leeways or results.keys() != reference.native.keys() or not _is_plain(reference):
        return None
    fingerprint, found = _fingerprint(reference), {}
    if (leeway := next((each for each in leeways if each.fingerprint == fingerprint), None)) is None:
        return None
    for output, native in reference.native.items():
        got, bounds = results[output], leeway.bounds.get(output)
        if (got.shape, got.dtype, got.device) != (native.shape, native.dtype, native.device):
            return None
        is_the_same = same_bits(got, native)
        if not is_the_same and not (bounds and _is_within(got, native, bounds)):
            return None
        if bounds:  # a result that uses up its tolerance on one side hides twice that on the other
            found[output] = bounds.resolution and bounds.resolution * (1 if is_the_same else 2)
    return found
