"""Where the solutions of SOL-ExecBench and FlashInfer-Bench lie, and the problem that belongs to each."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from verify.errors import UsageError, unknown
from verify.model.target import Target
from verify.problem.formats.problem_files import ProblemDefinition, WorkloadLine, read_definition, read_workloads

_DEFINITION, _WORKLOADS = "definition.json", "workload.jsonl"
REFERENCE = "<reference>"  # as a target's attribute: the problem's reference, in the place of the solution


@dataclass(frozen=True)
class Problem:
    path: Path  # of its definition
    definition: ProblemDefinition
    workloads: dict[str, WorkloadLine]  # by the place of each line
    root: Path  # where the paths of stored inputs start


def is_solution_file(path: str) -> bool:
    return path.endswith(".json")


def looks_like_a_solution(path: Path) -> bool:
    """For the files of a folder. One that is cut short counts, so that checking it says what is wrong with it."""
    is_named_so = path.stem.startswith("solution") or "solutions" in path.parts[:-1]
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return is_named_so
    try:
        data = json.loads(content)
    except (ValueError, RecursionError):
        return is_named_so or re.search(rb'"entry_point"\s*:', content) is not None
    keys = {"definition", "spec", "sources"} & set(data if isinstance(data, dict) else ())
    return len(keys) >= (1 if is_named_so else 2)


def _is_a_root(folder: Path) -> bool:
    return (folder / _DEFINITION).exists() or (folder / "definitions").is_dir()


def holds_problems(folder: Path) -> bool:
    return _is_a_root(folder) or (folder / _WORKLOADS).exists() or any(folder.rglob(_DEFINITION))


def _folder_of(target: Target) -> Path | None:
    if target.reference:
        return Path(target.reference) if os.path.isdir(target.reference) else None
    return next(filter(_is_a_root, Path(target.path).parents), None)


def problem_folders(target: Target) -> set[Path]:
    """Those that checking a solution reads from."""
    if not is_solution_file(target.path):
        return set()
    return {Path(target.path).parent, *filter(None, [_folder_of(target)])}


def _named(name: str, paths: list[Path], folder: Path) -> tuple[Path, ProblemDefinition]:
    """A damaged file is an error only if it may be the one that is wanted."""
    known, damage = [], []
    for path in sorted(paths, key=lambda path: name not in (path.stem, path.parent.name)):
        try:
            definition = read_definition(path)
        except UsageError as error:
            if name in (path.stem, path.parent.name):
                raise
            damage.append(error)
            continue
        if definition.name == name:
            return path, definition
        known.append(definition.name)
    if damage:
        raise damage[0]
    if not known:
        raise UsageError(f"{folder} holds no {_DEFINITION}, and no JSON file under definitions/")
    raise unknown(f"definition in {folder}:", name, known)


def _trace_workloads(root: Path, name: str) -> dict[str, WorkloadLine]:
    """A file may have any name. Only one that mentions the definition, or is named after it, need be sound."""
    workloads: dict[str, WorkloadLine] = {}
    for path in sorted((root / "workloads").rglob("*.jsonl")):
        is_wanted = path.stem == name
        with contextlib.suppress(OSError):
            is_wanted = is_wanted or name.encode() in path.read_bytes()
        if is_wanted:
            workloads |= read_workloads(path, name)
    return workloads


def problem_of(target: Target, name: str) -> Problem:
    """`name` is that of the definition. Without --ref it is sought in the solution's folder and those above."""
    if (folder := _folder_of(target)) is None:
        found = f"{target.reference} is no folder" if target.reference else f"{target.name} lies in no problem's folder"
        raise UsageError(f"{found}: name with --ref the one that holds {_DEFINITION} or definitions/")
    if (folder / "definitions").is_dir() and not (folder / _DEFINITION).exists():
        path, definition = _named(name, sorted((folder / "definitions").rglob("*.json")), folder)
        root, listing, workloads = folder, folder / "workloads", _trace_workloads(folder, name)
    else:
        paths = [folder / _DEFINITION] if (folder / _DEFINITION).exists() else sorted(folder.rglob(_DEFINITION))
        path, definition = _named(name, paths, folder)
        root, listing = path.parent, path.with_name(_WORKLOADS)
        workloads = read_workloads(listing, name)
    if not workloads:
        raise UsageError(f"{listing} holds no workload of {name}")
    return Problem(path, definition, workloads, root)
