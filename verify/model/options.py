"""How to check a target, as plain data that travels to a worker and into a saved case."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any

from verify.errors import UsageError, unknown
from verify.model.cards import arch_named
from verify.model.dtypes import dtype_name
from verify.model.reach import Reach, reach_named
from verify.model.symptoms import Check, checks_named

DEFAULT_EXAMPLES = 200
DEFAULT_TIMEOUT = 30.0
MOST_EXAMPLES = 100_000
_FLAGS = ("strict", "fixed_shapes", "sanitize", "sandbox", "allow_torch", "allow_smaller", "deterministic")


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the target's own file, and then to the default."""

    dtypes: tuple[str, ...] | None = None
    skip: tuple[Check, ...] = ()
    examples: int | None = None
    seed: int | None = None
    rtol: float | None = None
    atol: float | None = None
    precision: str | None = None
    timeout: float | None = None
    strict: bool | None = None
    fixed_shapes: bool | None = None
    sanitize: bool | None = None
    sandbox: bool | None = None
    allow_torch: bool | None = None
    allow_smaller: bool | None = None
    deterministic: bool | None = None
    batch_invariant: str | None = None  # an axis
    fail_on: Reach | None = None
    accept: tuple[str, ...] = ()
    overwrites: tuple[int | str, ...] | None = None
    time: float | None = None
    arch: str | None = None  # the card to emulate, even where there is a GPU
    defaults: "Options | None" = None  # the project's, which rank below the file's

    @property
    def reach(self) -> Reach:
        """How far out to search."""
        return self.fail_on or Reach.EDGE

    @property
    def chosen_arch(self) -> str | None:
        """It must be known before the target's file is read, so that file has no say."""
        return self.arch or (self.defaults or self).arch

    @property
    def wants_a_sandbox(self) -> bool:
        """The file has no say in that either."""
        return bool((self.defaults or self).sandbox if self.sandbox is None else self.sandbox)

    def over(self, fallback: "Options") -> "Options":
        """The lists in `skip` and `accept` add up."""
        chosen = {key: value for key, value in vars(self).items() if value is not None}
        for key in ("skip", "accept"):
            chosen[key] = tuple(dict.fromkeys(getattr(fallback, key) + getattr(self, key)))
        return replace(fallback, **chosen)


def settled(options: Options, written_in_file: Options) -> Options:
    return replace(options.over(written_in_file).over(options.defaults or Options()), defaults=None)


OPTION_NAMES = tuple(option.name for option in fields(Options) if option.name != "defaults")


def _number(name: str, value: Any, kind: Any, least: float, most: float = math.inf) -> Any:
    if value is not None and (isinstance(value, bool) or not isinstance(value, kind) or not least <= value < most + 1):
        what = "a whole number" if kind is int else "a number"
        span = f"of {least:,} or more" if most == math.inf else f"from {least:,} to {most:,}"
        raise UsageError(f"{name} must be {what} {span}, not {value!r}")
    return value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def ids_named(written: Any) -> tuple[str, ...]:
    ids = _listed(written)
    for each in ids:
        if not isinstance(each, str) or not all(each.partition(":")):
            raise UsageError(f"an id is a check and what the fault needs, such as launch:empty, not {each!r}")
    checks_named(each.partition(":")[0] for each in ids)
    return tuple(dict.fromkeys(ids))


def _arguments_named(written: Any) -> tuple[int | str, ...] | None:
    if written is None:
        return None
    if not all(type(key) in (int, str) for key in _listed(written)):
        raise UsageError(f"overwrites lists positions or names of arguments, not {written!r}")
    return tuple(_listed(written))


def options_from(**written: Any) -> Options:
    """Options as a user spells them, validated."""
    for key in written.keys() - OPTION_NAMES:
        raise unknown("setting", key, OPTION_NAMES)
    dtypes = written.get("dtypes")
    if dtypes is not None and not (dtypes := tuple(dict.fromkeys(map(dtype_name, _listed(dtypes))))):
        raise UsageError("dtypes is empty: name at least one, or leave it out for all four")
    if written.get("precision") not in (None, "tf32"):
        raise unknown("precision", written["precision"], ["tf32"])
    for flag in _FLAGS:
        if not isinstance(written.get(flag), bool | None):
            raise UsageError(f"{flag} must be true or false, not {written[flag]!r}")
    if not isinstance(written.get("batch_invariant"), str | None):
        raise UsageError(f'batch_invariant names an axis, such as "b", not {written["batch_invariant"]!r}')
    return Options(
        batch_invariant=written.get("batch_invariant"),
        dtypes=dtypes,
        skip=checks_named(_listed(written.get("skip") or ())),
        examples=_number("examples", written.get("examples"), int, 1, MOST_EXAMPLES),
        seed=_number("seed", written.get("seed"), int, 0),
        rtol=_number("rtol", written.get("rtol"), int | float, 0),
        atol=_number("atol", written.get("atol"), int | float, 0),
        precision=written.get("precision"),
        timeout=_number("timeout", written.get("timeout"), int | float, 0.01, 86_400),
        fail_on=None if written.get("fail_on") is None else reach_named(written["fail_on"]),
        accept=ids_named(written.get("accept") or ()),
        overwrites=_arguments_named(written.get("overwrites")),
        arch=None if written.get("arch") is None else arch_named(written["arch"]),
        time=_number("time", written.get("time"), int | float, 0.01),
        **{flag: written.get(flag) for flag in _FLAGS},
    )
