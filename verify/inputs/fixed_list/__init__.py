"""The fixed list that opens every search, so that no verdict hangs on a lucky seed."""

from dataclasses import replace

from verify.inputs.fixed_list import large, past_32_bits, small
from verify.inputs.fixed_list.combinations import Combinations
from verify.inputs.fixed_list.constants import around_constants, constants_of
from verify.inputs.fixed_list.sizing import ROUND, Listed, Sizer
from verify.inputs.kinds import floats
from verify.inputs.signature import Signature
from verify.model.case import Case
from verify.model.plan import Experiment

__all__ = ["aligned_cases", "around_constants", "constants_of", "fixed_list", "is_long_tie"]


def aligned_cases(signature: Signature, max_elements: int) -> list[Case]:
    """The plainest case of each dtype at round sizes, which is where a kernel takes its main path."""
    round_sizes = Sizer(signature, 0, max_elements).sized(ROUND)
    return [signature.resolve(replace(round_sizes, dtype=dtype)) for dtype in signature.dtypes]


def is_long_tie(case: Case) -> bool:
    return case.longest_axis > 2**14 and any(arg.regime == floats.TIES for arg in case.tensors)


def _further_form(sizer: Sizer) -> Listed:
    combinations = Combinations(sizer)
    return [*combinations.of_a_further_form(), *combinations.strided(), *small.crossings(sizer)]


def fixed_list(signature: Signature, max_elements: int, most: int | None, *, huge: bool) -> list[Experiment]:
    """Cheap cases first. The first form gets each layout, regime and size; the others get a few of each.

    `huge` says that there is a GPU. If that makes more than `most` cases, each group keeps its first few.
    """
    first, *others = (Sizer(signature, form, max_elements) for form in range(signature.forms))
    combinations = Combinations(first)
    groups: list[Listed] = [
        combinations.basics(),
        small.layouts(first),
        small.other_dtypes(first),
        small.upstreams(first),
        small.unread(first),  # first, as any regime with NaN would trip such a kernel too
        small.values(first),
        small.gradients(first),
        small.structures(first),
        small.like_the_example(first),
        combinations.the_rest(),
        combinations.strided(),
        *map(_further_form, others),
        small.sizes(first),
        small.crossings(first),
        large.lengths(first),
        large.model_widths(first),
        large.long_views(first),
        large.tall_and_wide(first),
        large.many_tiles(first) if huge else (),
        large.extremes(first, large.PAST_GRID),
        large.extremes(first, large.PAST_BLOCK),
        large.long_rivals(first),
        past_32_bits.on_a_gpu(first) if huge else past_32_bits.dry_runs(first),
    ]
    turns: dict[Experiment, int] = {}
    for group in groups:
        for turn, listed in enumerate(group):
            experiment = listed if isinstance(listed, Experiment) else Experiment(listed)
            turns.setdefault(experiment.on(signature.resolve(experiment.case)), turn)
    kept = set(sorted(turns, key=turns.__getitem__)[:most])
    return [experiment for experiment in turns if experiment in kept]
