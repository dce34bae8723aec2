"""Saved cases: each file holds a case with its target, and is tried first the next time."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verify.cases.case import Case, case_from_json, case_to_json
from verify.errors import UsageError
from verify.files import findings_dir, read_json
from verify.runner.target import Options, Target, options_from

FORMAT = 1


@dataclass(frozen=True)
class Saved:
    target: Target
    options: Options
    case: Case | None
    check: str = ""
    kind: str = ""
    cause: str = ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def slug(target: Target) -> str:
    name = target.name if target.op else target.attribute or Path(target.path).stem or target.name.rpartition(":")[2]
    return re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:40] or "kernel"


def identity(target: Target) -> str:
    """The same wherever the command is run from, and whatever the kernel's source has become."""
    named = dataclasses.replace(target, parcel="", name="" if target.path else target.name)
    return _digest(repr(dataclasses.astuple(named)))[:6]


def stem_of(saved: Saved) -> Path:
    case = _digest(json.dumps([saved.kind, saved.case and case_to_json(saved.case)]))[:4]
    return findings_dir() / f"{slug(saved.target)}-{saved.check}-{identity(saved.target)}{case}"


def saved_to_json(saved: Saved) -> dict[str, Any]:
    options = dataclasses.replace(saved.options, seed=None, examples=None)
    return {
        "format": FORMAT,
        **(case_to_json(saved.case) if saved.case else {}),
        "found": {"check": saved.check, "kind": saved.kind, "cause": saved.cause},
        "options": json.loads(json.dumps({k: v for k, v in vars(options).items() if v or (v == 0 and v is not False)})),
        "target": json.loads(json.dumps({key: value for key, value in vars(saved.target).items() if value})),
    }


def _strings(data: Any, known: set[str], what: str) -> dict[str, Any]:
    if not isinstance(data, dict) or not data.keys() <= known:
        raise UsageError(f"its {what} is not one that kernel-verify writes")
    for key, value in data.items():
        if not all(
            isinstance(part, str) for part in (value if key == "inputs" and isinstance(value, list) else [value])
        ):
            raise UsageError(f"the {key} of its {what} is not text")
    return {key: tuple(value) if key == "inputs" else value for key, value in data.items()}


def saved_from_json(data: Any) -> Saved:
    if not isinstance(data, dict) or "format" not in data or "target" not in data:
        raise UsageError("it is not a saved case" + ", but a report" * (isinstance(data, dict) and "subjects" in data))
    if data["format"] != FORMAT:
        raise UsageError(f"it has format {data['format']!r}, and this release reads format {FORMAT}")
    recipe = {key: value for key, value in data.items() if key not in ("format", "target", "options", "found")}
    target = _strings(data["target"], set(vars(Target(""))), "target")
    if not isinstance(options := data.get("options", {}), dict):
        raise UsageError("its options are not a table")
    found = _strings(data.get("found", {}), {"check", "kind", "cause"}, "finding")
    return Saved(
        Target(**{"name": "", **target}), options_from(**options), case_from_json(recipe) if recipe else None, **found
    )


def read_saved(path: Path) -> Saved:
    data = read_json(path)
    try:
        return saved_from_json(data)
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from None


def saved_cases(target: Target, notes: dict[str, None]) -> Iterator[Case]:
    """A file that cannot be read is left alone, and named in `notes`."""
    for path in sorted(findings_dir().glob(f"{slug(target)}-*-{identity(target)}????.json")):
        try:
            case = read_saved(path).case
        except UsageError as error:
            notes[str(error)] = None
        else:
            yield from [case] if case else []
