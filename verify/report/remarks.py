"""Gaps, notes and reasons in words."""

from collections.abc import Callable, Hashable

from verify.inputs.ranges import SizeRange, spell_range
from verify.model.failure import Failure
from verify.model.outcome import COARSEST_RESOLUTION
from verify.model.outputs import Output
from verify.model.remarks import Gap, Reason, Remark
from verify.report.failures import failure_text
from verify.report.model import NotChecked
from verify.report.words import listed, percent, tensor_name


def _all_but(ran: int, least: int) -> str:
    return f"all but {ran} cases, and a pass needs {least}" if ran else "every case"


def _scaled_down(sizes: tuple[tuple[int, int], ...]) -> str:
    changes = listed(f"{small} for {size}" for size, small in sizes)
    return f"the parameters are large, so for all but the stated inputs both modules were built with {changes}"


def _kernel_not_judged(name: str, why: str | None) -> str:
    what = f"the kernel {name}, which is on the main path," if name else "the main path"
    return f"{what} had its values judged in no case" + (f": {why}" if why else "")


# A format string takes the details in their order.
WORDS: dict[Reason, str | Callable[..., str]] = {
    Reason.QUOTED: "{}",
    Reason.NEEDS_A_GPU: "needs a GPU: {}",
    Reason.PARTIAL_LAUNCH: (
        "the largest cases cost too much to emulate: only their launch limits and bounds were checked"
    ),
    Reason.OUT_OF_MEMORY: "some cases ran out of memory",
    Reason.NO_ROOM_FOR_BACKWARD: "a backward pass past 2^31 elements needs {} GB of free memory",
    Reason.REFERENCE_TOO_LARGE: "the longest axes, for which the reference needs too much memory",
    Reason.REFERENCE_HAS_NO_OUTPUT: "the reference returns no tensor and writes to no argument",
    Reason.REFERENCE_HAS_NO_GRADIENT: "the reference cannot be differentiated: {}",
    Reason.REFERENCE_ENDED_THE_PROCESS: "the reference ended the process ({})",
    Reason.REFERENCE_SHARES_THE_FAULT: "the reference's own result changes with some strides, and the kernel's with it",
    Reason.TORCH_OVERFLOWS: "torch itself overflows in this dtype",
    Reason.DROPPED_NAN: "torch multiplies a dropped NaN by zero, and kernels need not",
    Reason.EMPTY_INDEX_RANGE: "{} would index an empty axis",
    Reason.WORKER_KILLED: "some cases: the system killed the worker, most likely for want of memory",
    Reason.STEP_TOO_SLOW: "some cases: {} took more than {:g} s",
    Reason.REFERENCE_TOO_SLOW: "some cases: the reference took more than {:g} s",
    Reason.LARGE_CASE_TOO_SLOW: "a case of {:,} elements took more than {:g} s",
    Reason.GPU_LOST_IN_PROCESS: (
        "the GPU was left unusable by an earlier case: put the kernel in an importable file, so that it gets a worker"
    ),
    Reason.GPU_LOST_EARLIER: "an earlier call left the GPU unusable",
    Reason.OUR_FAULT: "kernel-verify itself failed on some cases: {} ({})",
    Reason.SKIPPED: "skipped on request",
    Reason.NO_BACKWARD: "the kernel has no backward",
    Reason.IN_PLACE_NOT_DIFFERENTIATED: "an argument that is written in place: the kernel takes no gradient for it",
    Reason.BOUND_NOT_DIFFERENTIATED: "{} is held in a list or a closure, and is not differentiated",
    Reason.WEIGHT_NOT_VARIED: "other values of {}: a module reads a tensor that it may have worked out from it",
    Reason.OTHER_DRAWS: "the kernel draws other random numbers than the reference, so only its results were judged",
    Reason.GRAPH_WAITS: "graph replay: the kernel waits for the GPU, so it cannot be captured",
    Reason.GRAPH_NOT_CAPTURED: "graph replay: the kernel cannot be captured",
    Reason.ONE_GPU: "a second device: this process sees one GPU",
    Reason.STREAMS_NEED_A_GPU: "graph replay and a second device need a GPU",
    Reason.HUGE_TENSORS_NEED_A_GPU: "a tensor that really holds more than 2^31 elements needs a GPU",
    Reason.STATED_TOO_LARGE: (
        "the stated shape, of {:,} elements, is too large to emulate: it was launched for limits and bounds"
    ),
    Reason.SCALED_DOWN: _scaled_down,
    Reason.COMPILED_CODE_SKIPPED: "what torch.compile would make of it: that is switched off with no GPU",
    Reason.DRY_VALUES_READ: "they are too large to emulate, and the wrapper depends on their values",
    Reason.FROZEN: lambda what: f"what stayed as in the example: {listed(what)}",
    Reason.ONLY_THE_EXAMPLES_SIZES: "most sizes other than the example's, which the kernel or the reference turns down",
    Reason.NO_SMALL_CASES: "inputs other than the stated ones: even the smallest case has {:,} elements",
    Reason.LOOPED_AXIS: "{} above {:,}, but for one case: the reference loops over that axis in Python",
    Reason.OWN_COMPARISON: "gradients, graph replay and new values in the same tensors: `compare` judges single calls",
    Reason.BUILT_OTHERWISE: "the function of built_by returned its arguments in other containers than before",
    Reason.LEFT_OPEN: "torch leaves the result open, as for a write through repeated indices or a pick among ties",
    Reason.REFUSED_SIZES: "the kernel refuses other sizes, so the search kept {} to {}",
    Reason.SIGN_KEPT: "{} is {} throughout its example, so ordinary inputs keep that sign",
    Reason.FARTHER_OUT: "inputs beyond the {} ones, on request",
    Reason.CUT_SHORT: "the rest of the search: {}",
    Reason.NO_EMULATOR_FOR_IT: "its kernels are neither Triton nor CUDA source that torch builds",
    Reason.NOT_EMULATED: "what only the emulator sees: {}",
    Reason.NO_WORKER: "it takes a worker, which cannot import this kernel",
    Reason.SANITIZER_NEEDS_A_GPU: "--sanitize needs a GPU; the emulator has checked bounds and races itself",
    Reason.SANITIZER_MISSING: "--sanitize needs compute-sanitizer on the path; it comes with the CUDA toolkit",
    Reason.SANITIZER_UNFINISHED: "compute-sanitizer did not finish: {}",
    Reason.BLACK_BOX: "torch's ops do not show all that the reference does, so the tolerance is that of stable code",
    Reason.NO_WORSE_THAN_TORCH: "some results are outside the envelope, but no further than torch's own in this dtype",
    Reason.WEAK_CHECK: "this check is weak: a result of all zeros would pass most cases",
    Reason.RECOMPILES: "{} recompiles for every size, because {} is a constexpr",
    Reason.RECOMPILES_WITH_OTHERS: "{0}, like {2} more, recompiles for every size, because {1} is a constexpr",
    Reason.ONLY_THE_STATED_DTYPE: "only the stated dtype, {}, was tried: --dtype adds others",
    Reason.NO_LONGER_SHOWS: "{} is accepted, but did not show in this run",
    Reason.IN_PROCESS: "the kernel cannot be imported by name, so it ran in process, where a crash cannot be contained",
    Reason.NOT_FINITE_WITH_SIGNS: "the reference is not finite on values of either sign",
    Reason.REFILLED_SMALLER: "calls on refilled tensors at the stated size: they were made at a smaller one",
    Reason.REFILLED_AT_RANDOM: "the values of calls on refilled tensors, as it draws otherwise than the reference",
    Reason.TOO_FEW_REFILLS: lambda judged, least, why: (
        f"calls on refilled tensors judged: {judged}, and a grade needs {least}" + (f": {why}" if why else "")
    ),
    Reason.GRADED_ON_A_GPU: "a grade on a GPU does without it",
    Reason.NOT_TIMED: "it could not be timed: {}",
    Reason.IMPOSSIBLY_FAST: "it took {:,.1f} µs, and this card's memory needs {:,.1f} µs for that call",
    Reason.CAST: "{} is cast to the tested dtype before each call, as KernelBench casts every input",
    Reason.HANG_DID_NOT_RETURN: "a case ran out of time, but finished when it was run again",
    Reason.NO_REPRODUCER: "no reproducer: {}",
    Reason.LOADS_NOW: "it loads now; run `kernel-verify check` on it",
    Reason.REFUSES_NOW: "the kernel now refuses this case: {}",
    Reason.NO_CASE_RAN: lambda why: f"no case could run: {why}" if why else "no case could run",
    Reason.MOSTLY_REFUSED: lambda ran, least, why: f"the kernel refused {_all_but(ran, least)}: {why}",
    Reason.MOSTLY_DROPPED: lambda ran, least, why: f"the reference rejected {_all_but(ran, least)}: {why}",
    Reason.MOSTLY_UNCHECKED: lambda ran, least, why: f"this mode could not run {_all_but(ran, least)}: {why}",
    Reason.TOO_FEW_DISTINCT: "distinct cases judged: {}, and a pass needs {}",
    Reason.STATED_NOT_JUDGED: "the stated inputs were not judged: {}",
    Reason.NEEDS_SMALLER: "the stated inputs are too large to judge here. --allow-smaller accepts smaller stand-ins",
    Reason.TOO_COARSE: lambda output, dtype, share: (
        f"in {dtype}, rounding could hide an error of {percent(share)} in {output}, and a pass must see one of "
        f"{percent(COARSEST_RESOLUTION)}"
    ),
    Reason.RESOLUTION_NOT_MEASURED: "it is not known how small an error would show",
    Reason.OUTPUT_NOT_JUDGED: "the kernel has nothing to compare with {}",
    Reason.LIST_UNFINISHED: "the search ended before its fixed list of cases did",
    Reason.KERNEL_NOT_JUDGED: _kernel_not_judged,
    Reason.NO_OWN_KERNEL: (
        "on the stated inputs it launches no kernel of its own whose stores reach the result (see --allow-torch)"
    ),
    Reason.MOSTLY_UNJUDGED: lambda ran, least, why: f"values were left unjudged in {_all_but(ran, least)}: {why}",
    Reason.BEHIND_A_FINDING: "a finding, though accepted, leaves no values to compare",
    Reason.FAULT_IN_THE_WAY: "a fault that was found stands in the way of further cases",
    Reason.NOTHING_RUNS: "case after case could not be run",
    Reason.OUT_OF_TIME: "the time ran out",
    Reason.INTERRUPTED: "the run was interrupted",
    Reason.CANNOT_BE_JUDGED: "the case cannot be judged: {}",
}


def _detail(detail: Hashable) -> object:
    if isinstance(detail, Remark):
        return remark_text(detail)
    if isinstance(detail, SizeRange):
        return spell_range(detail)
    if isinstance(detail, Failure):
        return failure_text(detail)
    return tensor_name(detail) if isinstance(detail, Output) else detail


def remark_text(remark: Remark) -> str:
    words, details = WORDS[remark.reason], [_detail(detail) for detail in remark.details]
    return words.format(*details) if isinstance(words, str) else words(*details)


def not_checked(gap: Gap) -> NotChecked:
    return NotChecked(gap.check.value, remark_text(gap.remark))
