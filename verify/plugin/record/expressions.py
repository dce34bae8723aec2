"""Where a test's tensors came from. From that, the reference: what the test computed from the kernel's arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from verify.plugin.record.callees import Passed, tensors_in
from verify.plugin.record.values import source_of
from verify.record.calls import AUTOCAST, Callee, Comparison, Import, Template

_DEEPEST = 10  # calls within calls, in one reference
_LEAST_SIZE = 5  # a smaller int may equal a size by chance
_CASTS = {torch.float32: ".float()", torch.float64: ".double()", torch.int64: ".long()"}


@dataclass(frozen=True)
class Origin:
    step: Step
    path: str  # within the step's result, as in "[0]"


@dataclass(frozen=True)
class Glimpse:
    """A tensor as a call was given it."""

    shape: torch.Size
    dtype: torch.dtype
    sample: torch.Tensor | None  # None if its values were never computed
    origins: tuple[Origin, ...]  # the outermost call first
    requires_grad: bool
    token: object  # the same for each glimpse of one tensor

    @property
    def original(self) -> Glimpse:
        """That of which it is a copy or a cast."""
        copy = next((origin.step for origin in self.origins if origin.step.is_a_copy), None)
        return next(iter(glimpses_in(copy.arguments).values())).original if copy else self

    def is_like(self, other: Glimpse) -> bool:
        """A function of a tensor may lie as near to it as a cast does, so nearness alone is not enough."""
        ours, theirs = self.original, other.original
        if self.shape != other.shape or self.sample is None or other.sample is None:
            return self.shape == other.shape and ours.token is theirs.token
        may_be_a_cast = self.dtype != other.dtype and self.dtype.is_floating_point
        is_rounded = may_be_a_cast and (ours.token is theirs.token or not (ours.origins or theirs.origins))
        return self.sample.allclose(other.sample, 1e-2 if is_rounded else 1e-6, 0, equal_nan=True)


@dataclass(eq=False)
class Step:
    """A call of somebody's function or of torch's. The values in `arguments` are glimpses, lists of them, or plain."""

    callee: Callee | str
    arguments: dict[str, Passed]
    results: dict[str, tuple[torch.Size, torch.dtype] | None] = field(default_factory=dict)
    kernels: set[str] = field(default_factory=set)  # those that it launched
    is_a_copy: bool = False  # its result has the values of its first argument
    is_differentiated: bool = False  # a result requires a gradient
    depth: int = 0
    comparison: Comparison | None = None


def glimpsed(value: Any, glimpse_of: Callable[[torch.Tensor], Glimpse]) -> Any:
    glimpses = list(map(glimpse_of, tensors_in(value)))
    return value if not glimpses else glimpses[0] if torch.is_tensor(value) else glimpses


def without_origins(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(without_origins, value))
    return replace(value, origins=()) if isinstance(value, Glimpse) else value


def glimpses_in(arguments: dict[str, Passed]) -> dict[str, Glimpse]:
    found = {}
    for name, each in arguments.items():
        if isinstance(each.value, Glimpse):
            found[name] = each.value
        elif isinstance(each.value, list) and each.value and isinstance(each.value[0], Glimpse):
            found |= {f"{name}[{at}]": part for at, part in enumerate(each.value)}
    return found


def depth_of(arguments: dict[str, Passed]) -> int:
    return 1 + max(
        (origin.step.depth for each in glimpses_in(arguments).values() for origin in each.origins), default=0
    )


def is_worth_keeping(step: Step) -> bool:
    """A long chain is a loop, and would hold on to every step of it."""
    return step.depth <= _DEEPEST


def behind_copies(origins: tuple[Origin, ...]) -> tuple[Origin, ...]:
    found: list[Origin] = []
    for origin in origins:
        copied = list(glimpses_in(origin.step.arguments).values())[:1] if origin.step.is_a_copy else []
        found += behind_copies(copied[0].origins) if copied else [origin]
    return tuple(found)


def _joined(*parts: Template | str) -> Template:
    templates = [Template(x.replace("{", "{{").replace("}", "}}")) if isinstance(x, str) else x for x in parts]
    holes = tuple(hole for each in templates for hole in each.holes)
    imports = tuple(dict.fromkeys(name for each in templates for name in each.imports))
    return Template("".join(each.text for each in templates), holes, imports)


def _hole(*texts: str) -> Template:
    return Template("{}", (tuple(dict.fromkeys(texts)),))


def _cast(to: torch.dtype) -> str:
    return _CASTS.get(to, f".to({to})")


class _Unrelated(Exception):
    """The expression needs something that the kernel was not given."""


class _Speller:
    """Spells an expression in the names of a kernel's arguments."""

    def __init__(self, kernel: Step, is_differentiated: bool) -> None:
        self.is_differentiated = is_differentiated
        self.tensors = glimpses_in(kernel.arguments)
        self.options = {name: source_of(each.value) for name, each in kernel.arguments.items() if name != AUTOCAST}
        self.used: set[str] = set()

    def _sizes(self, value: Any) -> list[str]:
        found = []
        for name, tensor in self.tensors.items():
            for dim, size in reversed(list(enumerate(tensor.shape, start=-len(tensor.shape)))):
                if type(value) is int and value == size:
                    found.append(f"{name}.shape[{dim}]")
                elif isinstance(value, float) and size > 1 and abs(value * size**0.5 - 1) < 1e-9:
                    found.append(f"{name}.shape[{dim}] ** -0.5")
                elif isinstance(value, tuple | list) and tuple(value) == tensor.shape[dim:]:
                    found.append(f"{name}.shape[{dim}:]")
        return found + [f"{name}.dtype" for name, tensor in self.tensors.items() if tensor.dtype is value]

    def _presences(self, value: Any) -> list[str]:
        """As in `Linear(bias=bias is not None)`."""
        if not isinstance(value, bool):
            return []
        names = self.tensors if value else [name for name, text in self.options.items() if text == "None"]
        return [f"{name} is not None" for name in names]

    def _plain(self, name: str, passed: Passed, prefix: str) -> list[str]:
        if (source := source_of(passed.value)) is None:
            raise _Unrelated
        equal = [other for other, text in self.options.items() if text == source]
        sizes, literal = self._sizes(passed.value), ["" if source == passed.default else f"{prefix}{source}, "]
        same_name = [f"{prefix}{name}, "] if name in equal else []
        related = [f"{prefix}{each}, " for each in (*equal, *sizes, *self._presences(passed.value))]
        is_common = passed.value is None or (
            isinstance(passed.value, int | float) and passed.value in range(-1, _LEAST_SIZE)
        )
        return (
            [*same_name, *literal, *related]
            if is_common or source == passed.default
            else [*same_name, *related, *literal]
        )

    def _matches(self, name: str, tensor: Glimpse) -> list[str]:
        alike = [other for other, each in self.tensors.items() if each.is_like(tensor)]
        alike.sort(key=lambda other: (other != name, other in self.used))
        self.used.update(alike[:1])
        as_they_are = [other for other in alike if self.tensors[other].dtype == tensor.dtype]
        return [*as_they_are, *(other + _cast(tensor.dtype) for other in alike)]

    def _computed(self, tensor: Glimpse) -> Template:
        """Where the test has cut a gradient off, by `detach` or `no_grad`, the reference does too."""
        sources = (each for origin in tensor.origins for each in glimpses_in(origin.step.arguments).values())
        is_cut_off = self.is_differentiated and not tensor.requires_grad and any(x.requires_grad for x in sources)
        return _joined(self._from_its_origin(tensor), ".detach()" * (is_cut_off and tensor.dtype.is_floating_point))

    def _from_its_origin(self, tensor: Glimpse) -> Template:
        for origin in tensor.origins:
            try:
                if not origin.step.is_a_copy:
                    return _joined(self.call(origin.step), origin.path)
                name, copied = next(iter(glimpses_in(origin.step.arguments).items()))
                return _joined(
                    self._tensor(name, copied), _hole(*[""] * (copied.dtype == tensor.dtype), _cast(tensor.dtype))
                )
            except _Unrelated:
                continue
        raise _Unrelated

    def _tensor(self, name: str, tensor: Glimpse) -> Template:
        return _hole(*matches) if (matches := self._matches(name, tensor)) else self._computed(tensor)

    def _argument(self, name: str, passed: Passed) -> Template:
        """With the comma after it, so that one at its default can be left out."""
        prefix = f'"{passed.keyword}": ' if passed.goes_to == "state" else f"{passed.keyword}=" * bool(passed.keyword)
        if isinstance(passed.value, Glimpse):
            if matches := self._matches(name, passed.value):
                return _hole(*(f"{prefix}{each}, " for each in matches))
            return _joined(prefix, self._computed(passed.value), ", ")
        if parts := glimpses_in({name: passed}):
            return _joined(prefix, "[", *(_joined(self._tensor(*each), ", ") for each in parts.items()), "], ")
        return _hole(*self._plain(name, passed if passed.keyword else Passed(passed.value), prefix))

    def call(self, step: Step) -> Template:
        if step.kernels or not glimpses_in(step.arguments):
            raise _Unrelated

        def arguments(goes_to: str) -> list[Template]:
            return [self._argument(name, each) for name, each in step.arguments.items() if each.goes_to == goes_to]

        if isinstance(step.callee, str):
            return _joined(step.callee, "(", *arguments("call"), ")")
        where: Import = step.callee.where
        head = Template(where.dotted + ".apply" * step.callee.is_autograd, imports=(where,))
        if step.callee.is_module:
            head = _joined(
                "verify.module_with(", head, ", {", *arguments("state"), "}, ", *arguments("constructor"), ")"
            )
        return _joined(head, "(", *arguments("call"), ")")

    def cast(self, wanted: torch.dtype, given: torch.dtype) -> Template:
        followed = [f".to({name}.dtype)" for name, tensor in self.tensors.items() if tensor.dtype == wanted]
        return _hole(*[""] * (wanted == given), *followed, _cast(wanted))


def _pairs(got: Origin, expected: Origin) -> dict[str, str]:
    """A test may have stopped at its first comparison. Results that lie alike on both sides are all meant."""
    ours, theirs = got.step.results, expected.step.results
    if got.path != expected.path:
        return {got.path: expected.path}
    shapes = [{path: each and each[0] for path, each in results.items()} for results in (ours, theirs)]
    return {path: path for path in ours if shapes[0][path] == shapes[1].get(path, ...)}


def _shared(kernel: Step, reference: Step) -> tuple[str, ...]:
    """A module's options may decide which parameters it has."""
    has_state = any(each.goes_to == "state" for each in kernel.arguments.values())
    return tuple(
        name
        for name, ours in kernel.arguments.items()
        if ours.default is not None and (ours.goes_to == "call" or not has_state)
        if name in reference.arguments and reference.arguments[name].default == ours.default
    )


def comparison_of(got: Origin, expected: Origin) -> Comparison | None:
    """None unless `expected` follows from the arguments of the call that gave `got`."""
    speller = _Speller(got.step, expected.step.is_differentiated)
    try:
        call = speller.call(expected.step)
    except _Unrelated:
        return None
    # A reference that ignores a tensor may be right only for its present values, such as offsets of one segment.
    used = [speller.tensors[name] for name in speller.used]
    for name, tensor in speller.tensors.items():
        if f"={name}" != got.path and not any(map(tensor.is_like, used)):
            return None
    returned: list[Template | str] = []
    pairs = _pairs(got, expected)
    for ours, theirs in pairs.items():
        wanted, given = got.step.results[ours], expected.step.results[theirs]
        returned += [f"result{theirs}", speller.cast(wanted[1], given[1]) if wanted and given else _hole(""), ", "]
    callee = expected.step.callee
    name = callee.rpartition(".")[2].strip("_") if isinstance(callee, str) else callee.where.name
    picks = tuple(path.removeprefix("=") if path.startswith("=") else f"result{path}" for path in pairs)
    return Comparison(
        name, _joined("result = ", call, "\nreturn ", *returned[:-1]), picks, _shared(got.step, expected.step)
    )
