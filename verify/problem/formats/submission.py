"""GPU MODE's form: `custom_kernel` in one file, `generate_input` and `ref_kernel` in another."""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from verify.errors import UsageError, raise_if_out_of_memory
from verify.inputs.kinds.built import built_by
from verify.inputs.kinds.choice import choice
from verify.inputs.ranges import SizeRange
from verify.model.options import Options, settled
from verify.model.reach import Reach
from verify.model.remarks import quoted
from verify.model.target import Target
from verify.modes.exceptions import summary
from verify.oracle.chance import seed_torch
from verify.problem.definition import Definition
from verify.problem.formats.plain_file import keywords_in
from verify.problem.formats.submission_check import Demands, complaint_of, demands_of
from verify.problem.formats.submission_data import layout_of
from verify.problem.formats.task_files import Keywords, Task, make_importable, read_task
from verify.problem.formats.workloads import Workload, accepted_ranges, without_the_memory
from verify.problem.importing import attribute_of, import_file
from verify.problem.memo import Memo
from verify.problem.patches import Patches, with_its_classes
from verify.torch_private import tree_leaves

_PLAIN_SIZE = 64  # for a size that nothing states


@dataclass(frozen=True)
class _Generator:
    function: Callable[..., Any]

    @functools.cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        declared = inspect.signature(self.function).parameters
        return {
            name: each for name, each in declared.items() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        }

    def __call__(self, keywords: Mapping[str, Any], seed: int = 0) -> Any:
        """`seed` is added to the stated one."""
        if "seed" in self.parameters or "seed" in keywords:
            return self.function(**{**keywords, "seed": keywords.get("seed", 0) + seed})
        return self.function(**keywords)

    def shapes(self, keywords: Mapping[str, Any]) -> list[Any]:
        data = without_the_memory(lambda: self(keywords))
        return [leaf.shape for leaf in tree_leaves(data) if isinstance(leaf, torch.Tensor)]

    def accepts(self, keywords: Mapping[str, Any]) -> bool:
        try:
            self.shapes(keywords)
        except Exception:
            return False
        return True

    def completed(self, keywords: Keywords, where: str) -> Keywords:
        defaults = {name: each.default for name, each in self.parameters.items() if each.default is not each.empty}
        keywords = {**{name: value for name, value in defaults.items() if name != "seed"}, **keywords}
        try:
            self.shapes(keywords)
        except Exception as error:
            raise_if_out_of_memory(error)
            raise UsageError(f"generate_input raised {summary(error)} for {where}: {keywords}") from None
        return keywords


def _stated(task: Task, generator: _Generator, folder: Path) -> dict[str, Keywords]:
    lists = {"tests": task.tests, "benchmarks": task.benchmarks}
    listed = {f"{name}[{index}]": each for name, entries in lists.items() for index, each in enumerate(entries)}
    if listed:
        return {name: generator.completed(each, f"{name} of {folder / 'task.yml'}") for name, each in listed.items()}
    needed = [name for name, each in generator.parameters.items() if each.default is each.empty and name != "seed"]
    where = f"the sizes that stand in while {folder} has no task.yml"
    return {"plain sizes": generator.completed(dict.fromkeys(needed, _PLAIN_SIZE), where)}


def _size_ranges(generator: _Generator, stated: Sequence[Keywords]) -> dict[str, SizeRange]:
    """For the whole numbers that a shape follows. Any other keyword takes its stated values alone."""
    names = [name for name in stated[0] if name != "seed" and all(type(each.get(name)) is int for each in stated)]
    base = min(stated, key=lambda each: math.prod(each[name] for name in names))

    def is_a_size(name: str) -> bool:
        larger = base | {name: 2 * base[name] or 1}
        if any(each[name] < 0 for each in stated):
            return False
        return not generator.accepts(larger) or generator.shapes(larger) != generator.shapes(base)

    sizes = list(filter(is_a_size, names))
    return accepted_ranges(
        lambda at: generator.accepts(base | dict(at)), [{n: each[n] for n in sizes} for each in stated]
    )


def _function(module: ModuleType, name: str) -> Any:
    if not callable(getattr(module, name, None)):
        raise UsageError(f"{module.__file__} defines no {name}")
    return getattr(module, name)


def submission_definition(target: Target, reference_path: Path, options: Options, memo: Memo) -> Definition:
    if not reference_path.is_file():
        raise UsageError(f"{target.name} defines custom_kernel: name the file that holds ref_kernel with --ref")
    task, path = read_task(reference_path), Path(target.path)
    make_importable(task, reference_path, path)
    # The reference comes first, so that it is known as it was before any of the submission's code ran.
    problem = import_file(reference_path, "reference")
    generator, ref_kernel = _Generator(_function(problem, "generate_input")), _function(problem, "ref_kernel")
    keywords = keywords_in(problem, is_meant_for_us=True)
    is_listed = bool(task.tests or task.benchmarks)
    if not is_listed and settled(options, keywords).fail_on is Reach.STATED:
        raise UsageError(f"--fail-on stated has nothing to run: {reference_path.parent} has no task.yml")
    stated = memo.recall("keywords", lambda: _stated(task, generator, reference_path.parent))
    ranges = memo.recall("ranges", lambda: _size_ranges(generator, list(stated.values())))
    by_size = sorted(stated.values(), key=lambda each: math.prod(each[name] for name in ranges))
    layout = memo.recall(
        "layout", lambda: layout_of(lambda: generator(by_size[0]), lambda: generator(by_size[-1]), ref_kernel)
    )

    check, demands = getattr(problem, "check_implementation", None), Demands(is_elementwise=True)
    if callable(check):
        demands = memo.recall("demands", lambda: demands_of(check, ref_kernel, lambda: generator(by_size[0])))

    def compare(got: Any, expected: Any, data: Any) -> None:
        assert check is not None
        complaint = complaint_of(check, layout.put_together(data), got)
        assert not complaint, f"check_implementation rejects it: {complaint}"

    patches = Patches(with_its_classes(problem))
    seed_torch(0)
    with patches.applied():
        module = problem if path == reference_path else import_file(path, "submission")
    custom_kernel = attribute_of(module, target.attribute) if target.attribute else _function(module, "custom_kernel")

    def kernel(data: Any) -> Any:
        return demands.in_common_dtypes(custom_kernel(layout.put_together(data)))

    def reference(data: Any) -> Any:
        return demands.in_common_dtypes(ref_kernel(layout.put_together(data, with_copies=True)))

    def arguments(keywords: Mapping[str, Any], seed: int) -> tuple[Any]:
        return (layout.taken_apart(generator(keywords, seed)),)

    others = [name for name in by_size[0] if name not in ranges and name != "seed"]
    values = {name: list({repr(x[name]): x[name] for x in by_size if name in x}.values()) for name in others}
    workloads = [
        Workload(
            name,
            {axis: each[axis] for axis in ranges},
            functools.partial(arguments, each),
            {other: each.get(other, values[other][0]) for other in others},
            timed=name.startswith("benchmarks") or not task.benchmarks,
        )
        for name, each in stated.items()
    ]
    parameters = ranges | {name: choice(*listed) for name, listed in values.items()}
    return Definition(
        kernel,
        reference,
        [built_by(lambda **drawn: arguments(drawn, torch.initial_seed()), **parameters)],
        options=replace(keywords, overwrites=(*(keywords.overwrites or ()), *layout.overwritten) or None),
        compare=None if demands.is_elementwise else compare,
        is_solution=True,
        patches=patches,
        workloads=workloads,
        notes=[] if is_listed else [quoted(f"no task.yml states any sizes, so {by_size[0]} stood in for them")],
    )
