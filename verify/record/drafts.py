"""From all the calls of one function to the contents of its check files."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from verify.inputs.ranges import SizeRange
from verify.inputs.shapes import names_in
from verify.record.arguments import Describer, NotUnderstood, dtype_under_test
from verify.record.axes import Axes, learn_axes
from verify.record.calls import Argument, Call, Callee, Comparison

_MOST_FORMS = 6
_MOST_CALLS = 300  # that axes are learned from, after those that only repeat a shape have gone
_SURELY_EMULATED, _SELDOM_EMULATED = 2**14, 2**20  # elements


@dataclass(frozen=True)
class Form:
    """One way to call the function."""

    tensors: dict[str, str]  # the text that describes each, and each int that follows from them
    options: dict[str, tuple[str, ...]]  # the texts of each one's values
    sizes: dict[str, int]  # of its smallest call
    dtype: str  # likewise


@dataclass(frozen=True)
class Draft:
    callee: Callee
    calls: Sequence[Call]  # the smallest first
    comparison: Comparison | None
    forms: Sequence[Form]
    axes: Axes
    ranges: dict[str, SizeRange]
    copies: dict[str, str]  # a tensor of integers that always repeats another
    notes: tuple[str, ...] = ()
    mutates: tuple[str, ...] = ()
    overwrites: tuple[str, ...] = ()
    uses_tf32: bool = False
    parameters: dict[str, Argument] = field(default_factory=dict)  # those that some call does not leave at the default

    @property
    def made(self) -> int:
        """How many of its calls were really made."""
        return sum(call.was_made for call in self.calls)

    @property
    def dtypes(self) -> list[str]:
        return list(dict.fromkeys(map(dtype_under_test, self.calls)))

    @property
    def is_too_large(self) -> bool:
        smallest = self.calls[0]
        return smallest.elements > (_SURELY_EMULATED if smallest.was_cut_short else _SELDOM_EMULATED)

    @property
    def axis_names(self) -> list[str]:
        return list(dict.fromkeys(name for form in self.forms for name in form.sizes))


def _merged(first: Comparison, second: Comparison) -> Comparison | None:
    reference = first.reference.merged(second.reference) if first.picks == second.picks else None
    shared = tuple(name for name in first.shared if name in second.shared)
    return Comparison(first.name, reference, first.picks, shared) if reference else None


def _features(call: Call) -> set[tuple[str, object]]:
    extras = {(name, x.values.extras) for name, x in call.tensors().items() if x.values and x.values.extras}
    return {*call.options().items(), *((name, (len(x.shape), x.dtype)) for name, x in call.tensors().items()), *extras}


def _join_a_group(groups: list[tuple[Comparison, list[Call]]], call: Call, own: Comparison) -> None:
    for at, (comparison, members) in enumerate(groups):
        if merged := _merged(comparison, own):
            groups[at] = merged, [*members, call]
            return
    groups.append((own, [call]))


def groups_of(calls: Sequence[Call]) -> list[tuple[Comparison | None, list[Call]]]:
    """The calls of one function by the reference that holds for them, the commonest first.

    A call that no test compared gets a reference only if that has been seen with arguments like its own.
    """
    calls = [call for call in calls if call.elements]
    groups: list[tuple[Comparison, list[Call]]] = []
    for call in calls:
        if call.comparison:
            _join_a_group(groups, call, call.comparison)
    groups.sort(key=lambda group: -len(group[1]))
    alone: list[Call] = []
    known = [set().union(*map(_features, members)) for _, members in groups]
    for call in (call for call in calls if not call.comparison):
        fitting = (
            members for (_, members), features in zip(groups, known, strict=True) if _covers(features, call, members)
        )
        next(fitting, alone).append(call)
    return [*groups, *([(None, alone)] if alone else [])]


def _covers(features: set[tuple[str, object]], call: Call, members: Sequence[Call]) -> bool:
    """Numbers that the compared calls have varied may take further values."""
    varied = {name for name in call.options() if len({each.options().get(name) for each in members}) > 1}
    numbers = {
        (name, text) for name, text in call.options().items() if name in varied and text.lstrip("-")[0].isdigit()
    }
    return _features(call) - numbers <= features


def _copies(calls: Sequence[Call]) -> dict[str, str]:
    def digests(name: str) -> list[object]:
        found = (call.tensors().get(name) for call in calls)
        return [x and x.values and x.looks_like_offsets and (x.dtype, x.values.digest) for x in found]

    names = list(dict.fromkeys(name for call in calls for name, x in call.arguments.items() if name in call.tensors()))
    copies = {}
    for at, name in enumerate(names):
        if any(own := digests(name)) and (first := next((x for x in names[:at] if digests(x) == own), None)):
            copies[name] = first
    return copies


def _products(rows: list[dict[str, str]]) -> Iterator[dict[str, tuple[str, ...]]]:
    """Options vary freely only where the calls have every combination of them."""
    values = {name: tuple(dict.fromkeys(row[name] for row in rows)) for name in rows[0]}
    if math.prod(map(len, values.values())) == len({tuple(row.values()) for row in rows}):
        yield values
        return

    def dependence(name: str) -> float:
        """Highest for an option each of whose values comes with other combinations of the rest."""
        rests = {tuple(value for key, value in row.items() if key != name) for row in rows}
        return len(rests) / len(values[name])

    split = max((name for name, each in values.items() if len(each) > 1), key=dependence)
    for value in values[split]:
        yield from _products([row for row in rows if row[split] == value])


def _most_varied(forms: list[Form], most: int) -> list[Form]:
    def features(form: Form) -> set[tuple[str, str]]:
        return {*form.tensors.items(), *((name, value) for name, values in form.options.items() for value in values)}

    chosen, seen = forms[:1], features(forms[0])
    while len(chosen) < min(len(forms), most):
        chosen.append(max((form for form in forms if form not in chosen), key=lambda form: len(features(form) - seen)))
        seen |= features(chosen[-1])
    return chosen


def _form_of(at: int, describer: Describer, copies: dict[str, str]) -> Form:
    """Of one call."""
    call, axes = describer.calls[at], describer.axes
    tensors = {name: tensor for name, tensor in call.tensors().items() if name not in copies}
    texts = {name: describer.tensor(name, call) for name in tensors}
    for name in (name for name, text in call.options().items() if text.isdigit()):
        if name in axes.counts:
            texts[name] = f'verify.size_of("{axes.counts[name]}")'
        elif describer.longest.get(name) in tensors:
            texts[name] = f'verify.longest("{describer.longest[name]}")'
    options: dict[str, tuple[str, ...]] = {
        name: (text,) for name, text in sorted(call.options().items()) if name not in texts
    }
    shapes = (axes.shape(name, len(tensor.shape)).split() for name, tensor in tensors.items())
    used = {name for shape in shapes for axis in shape for name in names_in(axis)}
    sizes = {name: size for name, size in axes.at(at).items() if name in used}
    return Form(texts, options, sizes, dtype_under_test(call))


def _joined(forms: Sequence[Form]) -> Iterator[Form]:
    """Forms that differ in their options alone."""
    alike: dict[object, list[Form]] = {}
    for form in forms:
        alike.setdefault((*form.tensors.items(), *form.options), []).append(form)
    for members in alike.values():
        for options in _products([{name: value for name, (value,) in form.options.items()} for form in members]):
            smallest = next(x for x in members if all(x.options[name][0] in options[name] for name in options))
            yield replace(smallest, options=options)


def _parameters(calls: Sequence[Call], comparison: Comparison | None) -> dict[str, Argument]:
    every = {name: each for call in calls for name, each in call.arguments.items()}
    given = {name for call in calls for name, each in call.arguments.items() if each.value != each.default}
    given |= {name for name in every if comparison and name in comparison.reference.names()}
    by_position = [name for name, each in every.items() if not each.keyword]
    while by_position and by_position[-1] not in given:
        by_position.pop()
    return {name: each for name, each in every.items() if name in given or name in by_position}


def _distinct(calls: Iterable[Call]) -> list[Call]:
    """The smallest first. Of many, those that show a new shape or option."""
    ordered = sorted(calls, key=lambda call: (not call.was_made, call.elements, len(call.tensors())))
    if len(ordered) <= _MOST_CALLS:
        return ordered
    kept, seen = [], set[object]()
    for at, call in enumerate(ordered):
        features = {*_features(call), *((name, x.shape, x.dtype) for name, x in call.tensors().items())}
        if not features <= seen or at % (len(ordered) // _MOST_CALLS + 1) == 0:
            kept.append(call)
        seen |= features
    return kept


def draft_of(calls: Iterable[Call], comparison: Comparison | None) -> Draft:
    calls = _distinct(calls)
    axes, copies = learn_axes(calls), _copies(calls)
    structures = [
        (
            frozenset((name, len(x.shape)) for name, x in call.tensors().items()),
            *(sizes[at] for sizes in axes.settled),
        )
        for at, call in enumerate(calls)
    ]
    describers = {}
    for structure in structures:
        if structure not in describers:
            members = [at for at, other in enumerate(structures) if other == structure]
            describers[structure] = Describer(calls, members, axes.within(members))
    each_call, errors = [], []
    for at, structure in enumerate(structures):
        try:
            each_call.append(_form_of(at, describers[structure], copies))
        except NotUnderstood as error:
            errors.append(error)
    if not (forms := list(_joined(each_call))):
        raise errors[0]
    notes = [f"Calls are left out in which {error}." for error in errors]
    most = _MOST_FORMS * len({call.was_made for call in calls})
    if len(forms) > most:
        notes.append(f"These are the {most} most varied of {len(forms)} ways to call it.")
    return Draft(
        calls[0].callee,
        calls,
        comparison,
        _most_varied(forms, most),
        axes,
        dict(axes.ranges),
        copies,
        tuple(dict.fromkeys(notes)),
        parameters=_parameters(calls, comparison),
    )
