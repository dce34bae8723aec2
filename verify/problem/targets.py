"""The target that a file's name stands for."""

import os
from collections.abc import Sequence
from pathlib import Path

from verify.errors import UsageError
from verify.model.target import Target
from verify.problem.formats.problem_places import holds_problems
from verify.problem.importing import existing_file, joined_target, split_target


def absolute_reference(text: str) -> str:
    path, name = split_target(text)
    if text and os.path.isdir(folder := os.path.expanduser(text)) and (holds_problems(Path(folder)) or "/" in text):
        return os.path.realpath(folder)
    return joined_target(existing_file(path), name) if path.endswith(".py") else text


def target_at(
    name: str, file: Path, attribute: str, reference: str, inputs: Sequence[str] = (), like: str = ""
) -> Target:
    # Absolute paths, so that a saved case replays from any folder.
    return Target(name, "", "", os.path.realpath(file), attribute, absolute_reference(reference), tuple(inputs), like)


def file_target(text: str, reference: str = "", inputs: Sequence[str] = (), like: str = "") -> Target:
    """For FILE or FILE:NAME."""
    path, attribute = split_target(text)
    file = existing_file(path)
    if file.suffix in (".cu", ".cpp"):
        raise UsageError(f"{path} is not Python: name a file that loads it with torch.utils.cpp_extension.load")
    return target_at(text, file, attribute, reference, inputs, like)
