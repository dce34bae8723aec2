"""Saved cases: each file holds an experiment with its target, and is tried first the next time."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verify.errors import UsageError
from verify.files import findings_dir, read_json, validated
from verify.model.options import Options, options_from
from verify.model.plan import Experiment
from verify.model.reach import Reach
from verify.model.symptoms import Check, Symptom
from verify.model.target import Target
from verify.search.store import format1, format2
from verify.search.store.recipes import experiment_from_json, experiment_to_json

FORMAT = 3
# Options that no one case depends on.
_OF_THE_SEARCH = ("seed", "examples", "fail_on", "accept", "allow_torch", "allow_smaller", "time")


@dataclass(frozen=True)
class Heading:
    """What a case was saved for."""

    check: Check = Check.VALUES
    symptom: Symptom = Symptom.WRONG
    backward: bool = False
    cause: str = ""
    id: str = ""
    reach: Reach | None = None


@dataclass(frozen=True)
class SavedCase:
    target: Target
    options: Options
    experiment: Experiment | None  # None if the kernel did not even load
    found: Heading


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def slug(target: Target) -> str:
    name = target.name if target.op else target.attribute or Path(target.path).stem or target.name.rpartition(":")[2]
    return re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_")[:40] or "kernel"


def identity(target: Target) -> str:
    """The same wherever the command is run from, and whatever the kernel's source has become."""
    named = dataclasses.replace(target, parcel="", name="" if target.path else target.name)
    return _digest(repr(dataclasses.astuple(named)))[:6]


def stem_of(saved: SavedCase) -> Path:
    recipe = saved.experiment and experiment_to_json(saved.experiment)
    case = _digest(json.dumps([saved.found.symptom, saved.found.backward, recipe]))[:4]
    return findings_dir() / f"{slug(saved.target)}-{Check(saved.found.check)}-{identity(saved.target)}{case}"


def saved_to_json(saved: SavedCase) -> dict[str, Any]:
    unset = vars(Options())
    options = {key: value for key, value in vars(saved.options).items() if key not in _OF_THE_SEARCH}
    data = {
        "format": FORMAT,
        **(experiment_to_json(saved.experiment) if saved.experiment else {}),
        "found": vars(saved.found),
        "options": {key: value for key, value in options.items() if value != unset[key]},
        "target": {key: value for key, value in vars(saved.target).items() if value},
    }
    return json.loads(json.dumps(data))


def require_known_format(number: object) -> None:
    if number not in range(1, FORMAT + 1):
        raise UsageError(f"it has format {number!r}, and this release reads formats up to {FORMAT}")


def stored_experiment(recipe: dict[str, Any], format_number: int) -> Experiment:
    experiment = experiment_from_json(format1.recipe(recipe) if format_number == 1 else recipe)
    return experiment.on(format2.case(experiment.case)) if format_number <= 2 else experiment


def saved_from_json(data: Any) -> SavedCase:
    if isinstance(data, dict) and "subjects" in data:
        raise UsageError("it is not a saved case, but a report")
    if not isinstance(data, dict) or "format" not in data or "target" not in data:
        raise UsageError("it is not a saved case")
    require_known_format(data["format"])
    recipe = format1.saved_case(data) if data["format"] == 1 else dict(data)
    del recipe["format"]
    target = validated({"name": "", **validated(recipe.pop("target"), dict[str, Any])}, Target)
    options = options_from(**validated(recipe.pop("options", {}), dict[str, Any]))
    found = validated(recipe.pop("found", {}), Heading)
    return SavedCase(target, options, stored_experiment(recipe, data["format"]) if recipe else None, found)


def read_saved(path: Path) -> SavedCase:
    data = read_json(path)
    try:
        return saved_from_json(data)
    except UsageError as error:
        raise UsageError(f"cannot replay {path}: {error}") from None


def saved_paths(target: Target) -> list[Path]:
    return sorted(findings_dir().glob(f"{slug(target)}-*-{identity(target)}????.json"))


def saved_experiments(target: Target) -> Iterator[Experiment | UsageError]:
    """A file that cannot be read is left alone, and its error is yielded in its place."""
    for path in saved_paths(target):
        try:
            experiment = read_saved(path).experiment
        except UsageError as error:
            yield error
        else:
            if experiment is not None:
                yield experiment
