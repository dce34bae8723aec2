"""Calls that no test made: the optional parameters that a kernel shares with its reference, each changed alone."""

import ast
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from verify.record.calls import Call, Comparison, Tensor

_FLIPPED = {"True": "False", "False": "True"}
_MOST = 6


def _passed_straight_on(comparison: Comparison) -> list[str]:
    """The reference gets each under its own name, and nothing else is worked out from it."""
    nodes = list(ast.walk(ast.parse(comparison.reference.filled())))
    uses = [node.id for node in nodes if isinstance(node, ast.Name)]
    keywords = {node.arg for node in nodes if isinstance(node, ast.keyword) and ast.unparse(node.value) == node.arg}
    return [name for name in comparison.shared if name in keywords and uses.count(name) == 1]


def _changes(calls: Sequence[Call], names: Sequence[str]) -> Iterator[dict[str, str]]:
    first, at_defaults = calls[0].arguments, {}
    for name in names:
        value, default = first[name].value, str(first[name].default)
        if isinstance(value, Tensor) and default == "None":
            yield {name: default}
        elif default in _FLIPPED and value in _FLIPPED:
            yield {name: _FLIPPED[str(value)]}
        if value != default and default not in _FLIPPED:
            at_defaults[name] = default
    yield at_defaults


def _changed(call: Call, change: dict[str, str]) -> Call:
    arguments = {name: replace(x, value=change.get(name, x.value)) for name, x in call.arguments.items()}
    return replace(call, arguments=arguments, was_made=False)


def variations(calls: Sequence[Call], comparison: Comparison) -> dict[str, list[Call]]:
    """Each change that no call shows, in words, with every call so changed."""
    names = [name for name in _passed_straight_on(comparison) if name in calls[0].arguments]
    unseen = (x for x in _changes(calls, names) if not any(x.items() <= call.options().items() for call in calls))
    return {
        ", ".join(f"{name}={value}" for name, value in change.items()): [_changed(call, change) for call in calls]
        for change in list(unseen)[:_MOST]
    }
