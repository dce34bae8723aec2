"""The one comparison of results with a reference, behind `check`, `assert_close` and `bench`."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F

from verify.model.failure import ErrorMap, Failure, Mismatch
from verify.model.outputs import Output, Role
from verify.model.plan import Haste
from verify.model.symptoms import Symptom
from verify.oracle.comparers.leaning import Lean
from verify.oracle.envelope import Envelope, Piece, Results
from verify.oracle.formats import comparable_form
from verify.oracle.quiet import judging
from verify.oracle.stand_ins import SURELY_INFINITE, with_stand_ins

MaybeResults = Mapping[Output, torch.Tensor | None]  # a gradient can be None

_BEYOND_TORCH = 1.25  # how much further out than torch a kernel may be, where torch itself is outside
_MARGINAL = 16  # tolerances
# So many witnesses in, further ones will not cover an error of so many tolerances that a quarter of the elements have,
# or that a stretch has in common. A near tie can move that many elements of a small result, in half of the witnesses.
_SURE, _SURE_IF_LARGE, _LARGE = ((24, 8), (48, 3)), ((8, 8), (16, 3), (32, 1.5)), 2**12
_LEAN_FROM = 8  # witnesses
_DEAR_SECONDS, _SURE_OF_A_DEAR_LEAN = 0.1, 2  # only stated inputs make a witness so dear, and their values are everyday
# The same for one element, where a failure will be confirmed.
_HASTY = ((2, 1e30), (4, 64), (6, 4), (10, 2), (16, 1.5), (28, 1.2))
_MAP_SIZE = (24, 48)


@dataclass(frozen=True)
class Comparison:
    mismatch: Mismatch | None = None
    wrong: torch.Tensor | None = None  # true at each wrong element of the mismatch's output, unless that is vast
    ratio: float = 0.0  # the worst error, in tolerances
    no_worse_than_torch: bool = False  # it is outside the envelope, and passes for this reason alone
    is_open: bool = False  # it is outside, but so may any other way for ties to fall be


def _is_view_of(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return tensor.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


def left_out(judged: Collection[Output], native: Results) -> list[Output]:
    """The results that are not among `judged`. One that is an argument written in place stands or falls with it."""
    written = [native[output] for output in judged if output.role is Role.WRITTEN]
    others = (output for output in native if output not in judged)
    return [output for output in others if not any(_is_view_of(native[output], each) for each in written)]


def unlike(got: Results, native: Results) -> Iterator[Failure]:
    """Differences of structure, shape, dtype and device."""
    ours, theirs = (tuple(output for output in side if output.role is Role.RETURNED) for side in (got, native))
    # In-place kernels often return nothing where torch returns the argument; what they write is judged all the same.
    written = [value for output, value in native.items() if output.role is Role.WRITTEN]
    are_arguments = all(any(_is_view_of(native[output], argument) for argument in written) for output in theirs)
    if set(ours) != set(theirs) and not (written and are_arguments and not (ours and theirs)):
        yield Failure(Symptom.STRUCTURE, got=ours, expected=theirs)
    for output, expected in native.items():
        if (value := got.get(output)) is None:
            continue
        if value.layout != expected.layout:
            yield Failure(Symptom.SPARSE, tensor=output, got=str(value.layout), expected=str(expected.layout))
        if value.shape != expected.shape:
            yield Failure(Symptom.SHAPE, tensor=output, got=tuple(value.shape), expected=tuple(expected.shape))
        if value.dtype != expected.dtype:
            names = [str(side.dtype).removeprefix("torch.") for side in (value, expected)]
            yield Failure(Symptom.DTYPE, tensor=output, got=names[0], expected=names[1])
        if value.get_device() != expected.get_device() and value.ndim:
            yield Failure(Symptom.DEVICE, tensor=output, got=str(value.device), expected=str(expected.device))


def comparable(envelope: Envelope, results: MaybeResults) -> dict[Output, torch.Tensor]:
    """The results in the reference's shapes. One with another count of elements is left to `unlike`."""
    return {
        output: native.new_zeros(()).expand(native.shape)
        if got is None
        else got.reshape(native.shape).to(native.device)
        for output, native in envelope.native.items()
        if output in results and ((got := results[output]) is None or got.numel() == native.numel())
    }


def compare(envelope: Envelope, results: MaybeResults, *, haste: Haste = Haste.NONE) -> Comparison:
    """Up to the first output that is wrong."""
    with judging():
        if not envelope.is_following(shaped := comparable(envelope, results)):
            envelope.follow(shaped)
        return _compared(envelope, shaped, results, haste)


def _compared(envelope: Envelope, shaped: Results, results: MaybeResults, haste: Haste) -> Comparison:
    ratio, no_worse_than_torch = 0.0, False
    for output, got in shaped.items():
        if not envelope.precision.fixed and got.element_size() > 1 and got.equal(envelope.native[output]):
            continue
        for piece in envelope.pieces(output):
            each = _compare_piece(piece, comparable_form(piece.of(got)), haste)
            if each.mismatch and envelope.depends_on_open_ties(piece):
                return Comparison(is_open=True)
            if each.mismatch:
                return replace(each, mismatch=replace(each.mismatch, absent=results[output] is None))
            ratio, no_worse_than_torch = max(ratio, each.ratio), no_worse_than_torch or each.no_worse_than_torch
    return Comparison(ratio=ratio, no_worse_than_torch=no_worse_than_torch)


def _in_doubt(piece: Piece, got: torch.Tensor) -> torch.Tensor:
    if piece.envelope.precision.fixed:
        doubtful = torch.ones_like(got, dtype=torch.bool)
    else:
        doubtful = (got != piece.native) & ((got == got) | (piece.native == piece.native))
    return _without_accidents(piece, got, doubtful) if doubtful.any() else doubtful


def _without_accidents(piece: Piece, got: torch.Tensor, judged: torch.Tensor) -> torch.Tensor:
    """Without the elements that the reference's formula alone has spoiled."""
    if not got.is_floating_point() or piece.exact.sum().isfinite():
        return judged
    if piece.output.role is Role.GRADIENT:
        return judged & piece.exact.isfinite()
    kept_out = judged & ~piece.exact.isfinite() & ~got.isnan() & (got != piece.exact)
    had_stand_ins = False
    if kept_out.any():
        for other in with_stand_ins(piece.envelope):
            finite, had_stand_ins = Piece(other, piece.output, piece.box), True
            finite.exact = finite.exact.where(finite.exact.abs() < SURELY_INFINITE, finite.exact * math.inf)
            kept_out &= _after_witnesses(finite, got, kept_out, Haste.NONE, may_lean=True)[0] <= 1
            if not kept_out.any():
                break
    return judged & ~kept_out if had_stand_ins else judged


def _ratios(piece: Piece, got: torch.Tensor, judged: torch.Tensor) -> torch.Tensor:
    error, tolerance = piece.comparer.excess(got)
    return (error / tolerance).nan_to_num_(0, math.inf).masked_fill_(~judged, 0)


def _is_hopeless(piece: Piece, ratios: torch.Tensor, lean: Lean | None, haste: Haste) -> bool:
    """A jump shows in only some witnesses, so a few elements far out prove little. A great many do."""
    worst, heard = float(ratios.max()), piece.witnesses
    if haste is Haste.MOST:
        return heard >= 3
    if haste is Haste.SOME:
        return any(heard >= least and max(worst, lean.beyond if lean else 0) > ratio for least, ratio in _HASTY)
    is_large = ratios.numel() >= _LARGE
    limit = min((ratio for least, ratio in (_SURE_IF_LARGE if is_large else _SURE) if heard >= least), default=math.inf)
    is_dear = is_large and heard >= _LEAN_FROM and piece.envelope.source.seconds > _DEAR_SECONDS
    if lean and lean.beyond > (min(limit, _SURE_OF_A_DEAR_LEAN) if is_dear else limit):
        return True
    return int((ratios > limit).sum()) >= max(16, ratios.numel() // 4)


def _after_witnesses(
    piece: Piece, got: torch.Tensor, judged: torch.Tensor, haste: Haste, may_lean: bool = False
) -> tuple[torch.Tensor, Lean | None]:
    """Hears witnesses until they cover every element and every stretch, or until no more could."""
    while True:
        ratios = _ratios(piece, got, judged)
        is_covered = float(ratios.max()) <= 1
        may_show = not may_lean and piece.witnesses and (is_covered or piece.witnesses >= _LEAN_FROM)
        lean = piece.comparer.lean(got) if may_show else None
        if (is_covered and lean is None) or _is_hopeless(piece, ratios, lean, haste):
            return ratios, lean
        if not sum(piece.hear_another() for _ in range(min(max(piece.witnesses // 4, 1), 8))):
            return ratios, lean


def _torch_is_outside(piece: Piece) -> bool:
    native = piece.native
    is_outside = _ratios(piece, native, native.isfinite() & piece.exact.isfinite()).max() > 1
    return bool(is_outside) or piece.comparer.lean(native) is not None


def _compare_piece(piece: Piece, got: torch.Tensor, haste: Haste) -> Comparison:
    if not (judged := _in_doubt(piece, got)).any():
        return Comparison()
    ratios, lean = _after_witnesses(piece, got, judged, haste)
    if (worst := float(ratios.max())) <= 1 and lean is None:
        return Comparison(ratio=worst)
    if not (piece.comparer.needs_witnesses or piece.envelope.precision.fixed) and _torch_is_outside(piece):
        torchs = torch.lerp(piece.exact, piece.native.double(), _BEYOND_TORCH)
        piece.comparer.allow(torchs.where(torchs.isfinite(), piece.exact))
        ratios, lean = _ratios(piece, got, judged), piece.comparer.lean(got)
        if float(ratios.max()) <= 1 and lean is None:
            return Comparison(ratio=1.0, no_worse_than_torch=True)
    return _mismatch(piece, got, ratios, lean)


def _mismatch(piece: Piece, got: torch.Tensor, ratios: torch.Tensor, lean: Lean | None) -> Comparison:
    wrong, worst, exact = ratios > 1, float(ratios.max()), piece.exact
    if lean is not None and worst > 1 and int(wrong.sum()) < len(lean.places) and worst < _MARGINAL:
        worst = 1.0  # the stretch is the surer sign
    if lean is not None and worst <= 1:
        wrong = torch.zeros(got.numel(), dtype=torch.bool, device=got.device).index_fill_(0, lean.places, True)
        wrong, place, worst = wrong.view(got.shape), lean.places[0], abs(lean.share) / lean.allowed
    else:
        place, lean = ratios.argmax(), None
    at = tuple(int(i) for i in torch.unravel_index(place, ratios.shape))
    expected = exact[at]
    if piece.native.is_floating_point() and expected.to(piece.native.dtype).isinf():
        expected = expected.to(piece.native.dtype)
    tolerance = lean.allowed * abs(float(expected)) if lean else float(piece.comparer.excess(got)[1][at])
    index, is_whole = (
        tuple(i + start for i, (start, _) in zip(at, piece.box, strict=True)),
        piece.output in piece.envelope.whole,
    )
    counts, picture = (int(wrong.sum()), wrong.numel()), error_map(wrong) if is_whole else ()
    mismatch = Mismatch(piece.output, index, got[at].item(), expected.item(), tolerance, *counts, picture)
    mismatch = replace(mismatch, in_common=lean.share if lean else 0.0, of_the_norm=_of_the_norm(got, exact))
    return Comparison(mismatch, wrong if is_whole else None, worst)


def _of_the_norm(got: torch.Tensor, exact: torch.Tensor) -> float:
    if not got.is_floating_point():
        return math.inf
    return float(((got - exact).abs_().max() / exact.abs().max()).nan_to_num(math.inf, math.inf))


def error_map(wrong: torch.Tensor) -> ErrorMap:
    rows = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1).float()
    patches = F.adaptive_avg_pool2d(rows[None], (min(len(rows), _MAP_SIZE[0]), min(rows.shape[1], _MAP_SIZE[1])))[0]
    return tuple(tuple(math.ceil(share * 100) / 100 for share in row) for row in patches.tolist())
