"""KernelBench's form: Model, ModelNew, get_inputs and get_init_inputs."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import torch

from verify.errors import UsageError, raise_if_out_of_memory
from verify.inputs.infer.probing import SAMPLE, sample_of, weight_of
from verify.model.dtypes import FLOATS, dtype_name
from verify.model.options import Options, settled
from verify.modes.device import current_mode
from verify.oracle.chance import seed_torch
from verify.problem.definition import Definition
from verify.problem.formats.plain_file import keywords_in
from verify.problem.full_size import StatedModules
from verify.problem.memo import Memo
from verify.problem.patches import Patches
from verify.problem.scaling import on_meta, scaled, smaller_sizes
from verify.problem.shapes_only import stated_inputs
from verify.torch_private import tree_leaves


def is_kernelbench(module: ModuleType) -> bool:
    return hasattr(module, "ModelNew") or (hasattr(module, "Model") and hasattr(module, "get_inputs"))


def _need(module: ModuleType, name: str, hint: str = "") -> Any:
    if not hasattr(module, name):
        raise UsageError(f"{module.__file__} defines no {name}{hint}")
    return getattr(module, name)


@dataclass(frozen=True)
class _Problem:
    model: Callable[..., Any]
    get_inputs: Callable[[], Iterable[Any]]
    get_init_inputs: Callable[[], Iterable[Any] | None]
    precision: torch.dtype | None = None  # to which the modules and the inputs are cast
    ignores_the_seed: bool = False  # its inputs are written out, or it sets a seed of its own

    def arguments(self, sizes: Mapping[int, int]) -> list[Any]:
        """Anew for each module, which may keep or change what it is given."""
        seed_torch(0)
        stated = list(self.get_init_inputs() or ())
        return scaled(stated, sizes) if sizes else stated

    def module(self, model: Callable[..., Any], sizes: Mapping[int, int]) -> Any:
        """The solution's and the reference's are built from one seed."""
        arguments = self.arguments(sizes)
        seed_torch(0)
        return self.in_precision(model(*arguments))

    def in_precision(self, value: Any) -> Any:
        is_float = torch.is_tensor(value) and dtype_name(value.dtype) in FLOATS
        if self.precision is None or not (is_float or isinstance(value, torch.nn.Module)):
            return value
        cast = value.to(self.precision)
        if hasattr(value, SAMPLE):
            setattr(cast, SAMPLE, sample_of(value).to(self.precision))
        return cast

    def generate(self, seed: int, device: str) -> list[Any]:
        """Where that could bring nothing new, it gives none, and values are drawn like the stated ones."""
        if self.ignores_the_seed:
            return []
        seed_torch(seed)
        try:
            with torch.device(device):
                return list(self.get_inputs())
        except (RuntimeError, TypeError) as error:  # its code may work on the CPU alone
            raise_if_out_of_memory(error)
            return list(self.get_inputs())

    def weight(self, inputs: Sequence[Any]) -> int:
        module = self.in_precision(on_meta(self.model, self.arguments({})))
        state = {f"self.{name}": value for name, value in module.state_dict().items()}
        named = {str(place): value for place, value in enumerate(inputs)}
        work = weight_of(lambda values: module(*(values[place] for place in named)), named | state)
        return max(work, *(value.numel() for value in state.values()))


def _are_the_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    samples = [[sample_of(x) for x in tree_leaves(list(each)) if torch.is_tensor(x)] for each in (first, second)]
    can_be_read = all(x.layout == torch.strided and not x.is_meta for each in samples for x in each)
    return can_be_read and len(samples[0]) == len(samples[1]) and all(map(torch.equal, *samples))


def kernelbench_definition(
    solution: ModuleType, problem_file: ModuleType, attribute: str, options: Options, patches: Patches, memo: Memo
) -> Definition:
    hint = ": name the problem's file with --ref" if problem_file is solution else ""
    model, needed = _need(solution, attribute), (_need(problem_file, name, hint) for name in ("Model", "get_inputs"))
    problem = _Problem(next(needed), next(needed), getattr(problem_file, "get_init_inputs", list))
    keywords = keywords_in(problem_file, is_meant_for_us=problem_file is not solution)
    if len(dtypes := settled(options, keywords).dtypes or ()) == 1:
        problem = replace(problem, precision=getattr(torch, dtypes[0]))
    as_made = stated_inputs(problem.get_inputs)
    if _are_the_same(as_made, stated_inputs(problem.get_inputs, seed=1)):
        problem = replace(problem, ignores_the_seed=True)
    inputs = list(map(problem.in_precision, as_made))
    definition = Definition(None, options=keywords, is_solution=True, patches=patches, generate=problem.generate)
    definition = replace(definition, casts_its_inputs=True)

    def solution_at(sizes: Mapping[int, int]) -> Any:
        with patches.applied():
            return problem.module(model, sizes)

    def at(sizes: Mapping[int, int]) -> Definition:
        reference = problem.module(problem.model, sizes)
        return replace(definition, reference=reference, kernel=solution_at(sizes), inputs=inputs)

    sizes = memo.recall("sizes", lambda: smaller_sizes(problem.model, problem.arguments({}), as_made))
    if not sizes or settled(options, keywords).fixed_shapes:
        return at({})
    try:
        small = at(sizes)
    except (AssertionError, ValueError, NotImplementedError):  # the solution is written for the stated sizes alone
        return at({})
    changes = tuple((size, smaller) for size, smaller in sorted(sizes.items()) if smaller != size)
    weight = memo.recall(f"full weight on {current_mode()}", lambda: problem.weight(inputs))
    buffers = dict(problem.in_precision(on_meta(problem.model, problem.arguments({}))).named_buffers())
    builders = functools.partial(problem.module, problem.model, {}), functools.partial(solution_at, {})
    stated = StatedModules(inputs, *builders, buffers, weight, changes)
    return replace(small, inputs=scaled(inputs, sizes), full_size=stated)
