"""`verify.check`, `verify.check_file`, `verify.grade` and `verify.assert_matches`."""

import contextlib
import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import torch

from verify.engine import Progress, Show, deadline_of, examine, examine_with
from verify.errors import UsageError
from verify.grading.grader import grade_target
from verify.inputs.ranges import SizeRange
from verify.model import ambient
from verify.model.options import Options, options_from
from verify.model.reach import Reach
from verify.model.target import Target
from verify.modes.cache import prune_now_and_then
from verify.modes.device import current_mode
from verify.problem.definition import Definition
from verify.problem.parcel import pack
from verify.problem.targets import file_target
from verify.report.grade import Grade
from verify.report.model import SubjectReport
from verify.report.report import Report
from verify.report.text import subject_text
from verify.report.waiting import Waiting
from verify.search.store.accepted import read_accepted, with_accepted
from verify.settings import project_settings
from verify.torch_private import tree_map
from verify.workers.in_process import InProcess
from verify.workers.runner import OutOfTime
from verify.workers.supervisor import Worker


def _name_of(kernel: Any) -> str:
    owner = getattr(kernel, "__self__", None)
    named = owner if isinstance(owner, type) else getattr(kernel, "func", kernel)
    named = named if hasattr(named, "__name__") else type(named)
    file = getattr(sys.modules.get(getattr(named, "__module__", "")), "__file__", None)
    return f"{Path(file).name}:{named.__name__}" if file else str(named.__name__)


def _portable(value: Any) -> Any:
    """An example that is the result of other ops cannot be pickled with its history."""
    return value.detach().requires_grad_(value.requires_grad) if isinstance(value, torch.Tensor) else value


def with_defaults(options: Options, target: Target | None = None) -> Options:
    """Below a call's keywords rank the running test's options, then the project's. Tests are seeded by default."""
    test, project = ambient.current(), project_settings()
    if test is not None:
        if test.dtypes and options.dtypes is not None:
            options = replace(options, dtypes=tuple(d for d in options.dtypes if d in test.dtypes))
            if not options.dtypes:
                sys.modules["pytest"].skip("--verify-dtype leaves none of this check's dtypes")
        options = options.over(options_from(**{**test.keywords, **({"dtypes": test.dtypes} if test.dtypes else {})}))
    if target is not None:
        options = with_accepted(
            options, target, [*project.accepted, *map(read_accepted, test.accepted if test else ())]
        )
    defaults = project.options.over(Options(seed=0 if test else random.SystemRandom().randrange(10_000)))
    return replace(options, defaults=defaults)


@contextlib.contextmanager
def _nothing_lost(waiting: Waiting) -> Iterator[Show]:
    """After Ctrl-C, what was found is printed before the interrupt goes on."""
    latest: list[SubjectReport] = []

    def show(progress: Progress) -> None:
        waiting(progress.activity)
        if progress.so_far:
            latest[:] = [progress.so_far]

    try:
        yield show
    except KeyboardInterrupt:
        for subject in latest:
            print(subject_text(subject), file=sys.stderr)
        raise
    prune_now_and_then()


def _reported(target: Target, subject: SubjectReport) -> Report:
    if test := ambient.current():
        ids = [finding.id for finding in subject.findings if finding.is_explained]
        test.found.append((target.name, target.path, target.attribute, ids))
    return Report(subject.mode, subject.seed, (subject,))


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any] | Literal["self"] | None = None,
    *inputs: Any,
    like: str | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dtypes: Iterable[object] | None = None,
    sizes: Mapping[str, SizeRange | int] | None = None,
    mutates: Sequence[int | str] = (),
    overwrites: Sequence[int | str] | None = None,
    skip: Iterable[str] = (),
    examples: int | None = None,
    seed: int | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    timeout: float | None = None,
    time: float | None = None,
    strict: bool | None = None,
    fixed_shapes: bool | None = None,
    fail_on: str | None = None,
    accept: Iterable[str] = (),
    allow_torch: bool | None = None,
    allow_smaller: bool | None = None,
    compare: Callable[..., object] | None = None,
    deterministic: bool | None = None,
    batch_invariant: str | None = None,
    arch: str | None = None,
) -> Report:
    """Search for the smallest input on which `kernel` differs from `reference`.

    A keyword that is left out takes its value from `[tool.kernel-verify]` in pyproject.toml, or else the default
    named here.

    Args:
        kernel: The function or module under test. It may return any nesting of tuples, lists and dicts.
        reference: The torch function or module that it should match. With `like` it may be left out.
            `"self"` runs the checks that need none.
        *inputs: One for each positional argument: a shape such as `"m n"`, a kind such as `verify.indices(...)`,
            an example tensor, a hypothesis strategy or a plain value.
        like: A built-in op, such as `"softmax"`. It lends its reference, and those of its usual calls that the
            kernel has parameters for. `"linear_fp8:rows"` and `"linear_fp8:blocks"` keep to one kind of scales.
        kwargs: Inputs that are passed by keyword, as in `{"dim": -1}`.
        dtypes: The float dtypes to try: by default float32, float64, float16 and bfloat16. `"fp16"`, `"half"` and
            `torch.float16` are one dtype.
        sizes: The sizes that each axis may take, as in `{"k": verify.sizes(max=4096), "heads": 8}`.
        mutates: Positions or names of in-place and `out=` arguments. Those that the reference writes are found
            without it.
        overwrites: Positions or names of arguments that the kernel may destroy. Their contents are not compared.
        skip: Checks to leave out, such as `["streams"]`. They are listed as not checked.
        examples: The number of cases to run, 100,000 at most. By default 200, or more if the fixed list needs it.
            A pass needs 50, unless you ask for fewer.
        seed: The same seed gives the same cases. By default a new one, and 0 under pytest.
        rtol: A relative tolerance, in place of the one that the oracle measures.
        atol: An absolute tolerance, in place of the one that the oracle measures.
        precision: With `"tf32"`, matrix products may round their operands to tf32.
        timeout: Seconds for one call of the kernel, 30 by default. Compiling does not count, nor does emulation
            that makes progress.
        time: Seconds for the whole check, which then ends with what it has found.
        strict: An input that the kernel refuses is a finding.
        fixed_shapes: Keep to the shapes of the example tensors.
        fail_on: How far out to search and fail: `"stated"`, `"ordinary"` or, by default, `"edge"`.
        accept: Ids of findings that are listed but do not fail the run, such as `["launch:empty"]`.
        allow_torch: A solution may pass though it launches no kernel of its own.
        allow_smaller: Smaller inputs may stand in for stated ones that are too large to judge on this machine.
        compare: `compare(got, expected, *inputs)` replaces the oracle, and fails by an `assert` or by returning
            `False`. Gradients and graph replay are then not checked.
        deterministic: Two calls on the same inputs must give the same bits.
        batch_invariant: An axis. An item's result must not change, in any bit, with the other items along it.
        arch: The card to emulate, such as `"sm_86"`, even where there is a GPU. A kernel's own file cannot set it.

    Returns:
        A report, which is true only for a pass and prints its findings.

    Raises:
        UsageError: The call makes no sense.
    """
    options = options_from(
        dtypes=dtypes, skip=skip, examples=examples, seed=seed, rtol=rtol, atol=atol, precision=precision,
        timeout=timeout, time=time, strict=strict, fixed_shapes=fixed_shapes, fail_on=fail_on, accept=accept,
        overwrites=overwrites, allow_torch=allow_torch, deterministic=deterministic, batch_invariant=batch_invariant,
        arch=arch, allow_smaller=allow_smaller,
    )  # fmt: skip
    written: dict[str, Any] = {"reference": reference, "inputs": inputs, "kwargs": kwargs or {}, "sizes": sizes or {}}
    written = {**tree_map(_portable, written), "mutates": mutates, "like": like, "compare": compare}
    parcel, importable = pack(kernel, written)
    target = Target(_name_of(kernel), parcel=parcel)
    options = with_defaults(options, target)
    deadline = deadline_of(options)
    waiting = Waiting(target.name)
    with _nothing_lost(waiting) as show:
        if importable:
            with Worker(target, options, waiting, deadline=deadline) as worker:
                if _loads(worker):
                    return _reported(target, examine_with(worker, target, show))
        if options.chosen_arch and current_mode() == "gpu":
            raise UsageError("where there is a GPU, `arch` needs a kernel and a reference that a worker can import")
        runner = InProcess(target, options, Definition(kernel, **written), deadline)
        return _reported(target, examine_with(runner, target, show))


def _loads(worker: Worker) -> bool:
    """If not, the worker cannot rebuild the call or the call is bad, and the caller's own process will tell which."""
    try:
        with contextlib.suppress(OutOfTime):  # the search will say so
            worker.load()
    except UsageError:
        return False
    return True


def check_file(path: str | os.PathLike[str], ref: str | os.PathLike[str] = "", **keywords: Any) -> Report:
    """As `kernel-verify check PATH --ref REF`, with its flags as keywords. Threads may call it side by side.

    Each file gets a new worker, forked from a server that has imported torch and stays for the next call. A file
    that cannot be loaded gets the verdict "error".

    Args:
        path: `FILE` or `FILE:NAME`: a check file, or a solution in one of the benchmark formats.
        ref: The reference, if the file does not hold it: a name such as `"torch.add"`, `FILE:NAME`, or a problem's
            file or folder.
        **keywords: Those of `verify.check`, except `like`, `kwargs`, `sizes`, `mutates` and `compare`, which the
            file sets. With `sanitize=True`, some cases are run again under compute-sanitizer on a GPU. With
            `sandbox=True`, the file's code runs in a bubblewrap sandbox.
    """
    target = file_target(os.fspath(path), os.fspath(ref))
    options = with_defaults(options_from(**keywords), target)
    with _nothing_lost(Waiting(target.name)) as show:
        return _reported(target, examine(target, options, show, deadline=deadline_of(options)))


def grade(solution: str | os.PathLike[str], problem: str | os.PathLike[str] = "", **keywords: Any) -> Grade:
    """Judge a solution on its problem's stated inputs, and with a GPU time it if it passes.

    Threads may call it side by side: solutions then build and are checked together, and each timing has the card to
    itself. A solution that cannot be loaded gets the verdict "error".

    Args:
        solution: Its file, in KernelBench's, GPU MODE's, SOL-ExecBench's or FlashInfer-Bench's form.
        problem: The problem's file or folder. It may be left out if the solution holds it, or lies beside it.
        **keywords: Those of `verify.check_file`, except `fail_on`. The usual ones are `seed`, `time`, `dtypes`,
            `precision`, `allow_smaller` and `sandbox`.

    Raises:
        UsageError: A file is missing, or a keyword makes no sense.
    """
    options = options_from(**keywords)
    if options.fail_on not in (None, Reach.STATED):
        raise UsageError("a grade is for the stated inputs: to search further out, use check_file")
    target = file_target(os.fspath(solution), os.fspath(problem))
    options = with_defaults(options, target)
    graded = grade_target(target, options, deadline=deadline_of(options))
    prune_now_and_then()
    return graded


def assert_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any] | Literal["self"] | None = None,
    *inputs: Any,
    **keywords: Any,
) -> Report:
    """As `check`, but raise AssertionError with the findings unless the kernel passes.

    Args:
        kernel: The function or module under test.
        reference: The torch function or module that it should match.
        *inputs: As for `verify.check`.
        **keywords: Those of `verify.check`.
    """
    __tracebackhide__ = True
    report = check(kernel, reference, *inputs, **keywords)
    if test := ambient.current():
        test.not_checked.extend(f"{gap.check}: {gap.why}" for gap in report.not_checked)
    if not report:
        raise AssertionError(f"\n{report.text(verbose=bool(test and test.verbose))}\n(seed {report.seed})")
    return report
