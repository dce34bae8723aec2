"""From the words on the command line to targets."""

import argparse
import os
from dataclasses import dataclass
from pathlib import Path

from verify.batch.discovery import survey
from verify.errors import UsageError, unknown
from verify.inputs.shapes import parse_shape
from verify.model.target import Target
from verify.ops import backends, op_names
from verify.problem.importing import joined_target, split_target
from verify.problem.targets import absolute_reference, file_target, target_at


@dataclass(frozen=True)
class Selection:
    targets: list[Target]
    folders: tuple[Path, ...]
    helpers: list[Path]  # the files in those folders that define no kernel


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    what = "a built-in op, FILE, FILE:NAME, DIR or DIR:NAME (default: every built-in op)"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=what)
    parser.add_argument("--backend", action="append", help="of the built-in ops: cuda or triton (default: both)")
    parser.add_argument(
        "--ref", default="", help="the reference: torch.add, F.relu, FILE:NAME, a KernelBench problem, or self for none"
    )
    parser.add_argument("--inputs", nargs="+", default=[], metavar="SHAPE", help='a shape for each input: "m k" "k n"')
    parser.add_argument("--like", default="", metavar="OP", help="borrow a built-in op's reference and inputs")


def builtin_targets(ops: list[str], chosen: list[str] | None) -> list[Target]:
    for backend in chosen or ():
        if backend not in backends():
            raise unknown("backend", backend, backends())
    return [Target(f"{backend}:{op}", op, backend) for op in ops for backend in chosen or backends()]


def _folder_selection(folder: Path, attribute: str, arguments: argparse.Namespace) -> Selection:
    found = survey(folder, attribute, has_reference=bool(arguments.ref or arguments.like))
    reference = split_target(absolute_reference(arguments.ref))[0]
    files = [file for file in found.kernels if os.path.realpath(file) != reference]
    if not files:
        wanted = f"`{attribute}`" if attribute else f"`kernel` or `ModelNew`: name the function, as in {folder}:NAME"
        raise UsageError(f"no file in {folder} defines {wanted}" if found.helpers else f"{folder} holds no Python file")
    targets = [
        target_at(joined_target(file, attribute), file, attribute, arguments.ref, arguments.inputs, arguments.like)
        for file in files
    ]
    return Selection(targets, (folder,), found.helpers)


def _selection(text: str, arguments: argparse.Namespace) -> Selection:
    backend, _, op = text.rpartition(":")
    if op in op_names() and (not backend or backend in backends()) and not Path(text).is_file():
        if arguments.ref or arguments.inputs or arguments.like:
            raise UsageError("--ref, --inputs and --like go with a file, as in: check my_ops.py:add --ref torch.add")
        return Selection(builtin_targets([op], [backend] if backend else arguments.backend), (), [])
    if backend in backends() and not os.path.exists(backend):
        raise unknown("op", op, op_names())
    path, attribute = split_target(text)
    if os.path.isdir(folder := os.path.expanduser(path)):
        return _folder_selection(Path(folder), attribute, arguments)
    if os.path.exists(path) or "/" in text or "." in text:
        return Selection([file_target(text, arguments.ref, arguments.inputs, arguments.like)], (), [])
    raise unknown("op", op, op_names())


def selection_of(arguments: argparse.Namespace) -> Selection:
    for shape in arguments.inputs:
        parse_shape(shape)
    if arguments.like and arguments.like.partition(":")[0] not in op_names():
        raise unknown("op", arguments.like, op_names())
    try:
        parts = [_selection(text, arguments) for text in arguments.targets or op_names()]
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    return Selection(
        list(dict.fromkeys(target for part in parts for target in part.targets)),
        tuple(folder for part in parts for folder in part.folders),
        [helper for part in parts for helper in part.helpers],
    )


def targets_of(arguments: argparse.Namespace) -> list[Target]:
    return selection_of(arguments).targets
