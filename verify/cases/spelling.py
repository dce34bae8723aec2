"""A form as source text, ready to paste into a call of `verify.check`."""

import json
from typing import Any

from verify.cases.patterns import Patterned
from verify.cases.specs import Form, IndexSpec, SizeOf, SizeRange, TensorSpec


def _keywords(value: Any, default: Any, *names: str) -> list[str]:
    changed = {name: getattr(value, name) for name in names if getattr(value, name) != getattr(default, name)}
    return [f"{name}={_literal(setting)}" for name, setting in changed.items()]


def _literal(value: Any) -> str:
    return json.dumps(value) if isinstance(value, str | tuple) else repr(value)


def _input(written: Any) -> str:
    if isinstance(written, Patterned):  # only an example can say it
        return f"<an example {_literal(' '.join(written.axes))}, {' and '.join(written.patterns) or 'as it is'}>"
    if isinstance(written, TensorSpec):
        shape = _literal(" ".join(written.axes))
        narrowed = _keywords(written, TensorSpec(()), "dtype", "low", "high", "layouts", "grad")
        return f"verify.tensor({', '.join([shape, *narrowed])})" if narrowed else shape
    if isinstance(written, IndexSpec):
        keywords = _keywords(written, IndexSpec((), ""), "below", "also", "dtype", "layouts")
        return f"verify.indices({', '.join([_literal(' '.join(written.axes)), *keywords])})"
    if isinstance(written, SizeOf):
        return f"verify.size_of({_literal(written.axis)})"
    return f"st.just({_literal(written)})" if isinstance(written, str) else repr(written)


def spell(form: Form) -> str:
    parts = [_input(written) for written in form.args]
    keywords = {
        "kwargs": {key: _input(written) for key, written in form.kwargs.items()},
        "sizes": {
            name: f"verify.sizes({', '.join(_keywords(allowed, SizeRange(), 'min', 'max', 'multiple_of'))})"
            for name, allowed in form.sizes.items()
        },
    }
    for keyword, entries in keywords.items():
        if entries:
            parts.append(f"{keyword}={{{', '.join(f'{_literal(key)}: {text}' for key, text in entries.items())}}}")
    return ", ".join(parts + [f"mutates={list(form.mutates)}"] * bool(form.mutates))
