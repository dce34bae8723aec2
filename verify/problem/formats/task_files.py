"""The files of a problem in GPU MODE's form: reference.py, task.yml, and the modules that it lists."""

import importlib.abc
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from verify.errors import UsageError
from verify.files import validated
from verify.model.target import Target
from verify.problem.formats.problem_files import content_of, inside

Keywords = dict[str, Any]
_OWN_PLACE = "@SUBMISSION@"
_USUAL_MODULES = ("task", "utils")


@dataclass(frozen=True)
class _Listed:
    name: str
    source: str


@dataclass(frozen=True)
class Task:
    files: list[_Listed] = field(default_factory=list)
    tests: list[Keywords] = field(default_factory=list)
    benchmarks: list[Keywords] = field(default_factory=list)


def _mentions(path: Path, *names: str) -> bool:
    """By its text alone: the file may not load."""
    pattern = rf"^(def +({'|'.join(names)})\b|({'|'.join(names)}) *[=:]|from .* import .*\b({'|'.join(names)})\b)"
    return path.is_file() and re.search(pattern.encode(), content_of(path), re.MULTILINE) is not None


def submission_reference(target: Target) -> Path | None:
    """The reference's file, if the target is in this form. It need not be named if it lies beside the submission."""
    path = Path(target.path)
    if (
        path.suffix != ".py"
        or target.inputs
        or target.like
        or (target.reference and not target.reference.endswith(".py"))
    ):
        return None
    reference = Path(target.reference) if target.reference else path.with_name("reference.py")
    if _mentions(path, "inputs", "ModelNew") and not (target.reference and _mentions(reference, "ref_kernel")):
        return None
    is_submission = _mentions(path, "custom_kernel") and not target.attribute and not _mentions(path, "kernel")
    is_its_reference = _mentions(reference, "ref_kernel") and (target.reference or _mentions(path, "custom_kernel"))
    return reference if is_submission or (is_its_reference and not _mentions(reference, "inputs")) else None


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes 1e-5 for text, as it has no dot."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def read_task(reference: Path) -> Task:
    path = reference.with_name("task.yml")
    if not path.exists():
        return Task()
    content = content_of(path)
    try:
        task = validated(yaml.load(content, _Loader), Task)  # on deep nesting the loader in C overflows the stack
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path}: {' '.join(str(error).split())}") from None
    if not task.tests and not task.benchmarks:
        raise UsageError(f"{path} lists no `tests` and no `benchmarks`")
    return task


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self, paths: Mapping[str, Path]) -> None:
        self.paths = paths

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.util.spec_from_file_location(name, self.paths[name]) if name in self.paths else None


def _repository_of(folder: Path) -> Path:
    """Without git it is taken to hold sets of problems, as GPU MODE's does."""
    above_the_sets = folder.parent.parent
    return next(
        (each for each in (above_the_sets, *above_the_sets.parents) if (each / ".git").exists()), above_the_sets
    )


def modules_of(task: Task, reference: Path) -> dict[str, Path]:
    """The problem's further files, by the names that they have once they are copied to one folder."""
    folder = reference.parent
    usual = (place / f"{name}.py" for place in (folder.parent, folder) for name in _USUAL_MODULES)
    paths, root = {path.stem: path for path in usual if path.is_file()}, _repository_of(folder)
    for listed in task.files:
        if listed.source != _OWN_PLACE and listed.name.endswith(".py"):
            what, name = f"{folder / 'task.yml'}: the source {listed.source!r}", listed.name.removesuffix(".py")
            source = inside(root, folder.relative_to(root) / listed.source, what)
            if source.is_file():
                paths[name] = source
            elif name in _USUAL_MODULES:  # the others run the competition, and are not needed
                raise UsageError(f"{what} does not exist")
    return paths


def make_importable(task: Task, reference: Path, submission: Path) -> None:
    paths = modules_of(task, reference) | {"reference": reference, "submission": submission}
    for name in paths:
        sys.modules.pop(name, None)
    sys.meta_path[:] = [_Finder(paths), *(finder for finder in sys.meta_path if not isinstance(finder, _Finder))]
