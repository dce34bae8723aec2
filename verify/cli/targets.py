"""From the words on the command line to targets."""

import argparse
from pathlib import Path

from verify.cases.shapes import parse_shape
from verify.errors import UsageError, unknown
from verify.ops import backends, op_names
from verify.runner.importing import existing_file, split_target
from verify.runner.target import Target


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    what = "a built-in op, FILE, FILE:NAME or a folder (default: every built-in op)"
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=what)
    parser.add_argument("--backend", action="append", help="of the built-in ops: cuda or triton (default: both)")
    parser.add_argument(
        "--ref", default="", help="the reference: torch.add, F.relu, FILE:NAME or a KernelBench problem"
    )
    parser.add_argument("--inputs", nargs="+", default=[], metavar="SHAPE", help='a shape for each input: "m k" "k n"')
    parser.add_argument("--like", default="", metavar="OP", help="borrow a built-in op's reference and inputs")


def builtin_targets(ops: list[str], chosen: list[str] | None) -> list[Target]:
    for backend in chosen or ():
        if backend not in backends():
            raise unknown("backend", backend, backends())
    return [Target(f"{backend}:{op}", op, backend) for op in ops for backend in chosen or backends()]


def file_target(text: str, arguments: argparse.Namespace) -> Target:
    path, attribute = split_target(text)
    reference, name = split_target(arguments.ref)
    # Absolute paths, so that a saved case replays from any folder.
    reference = str(existing_file(reference)) + f":{name}" * bool(name) if reference.endswith(".py") else arguments.ref
    file = existing_file(path)
    if file.suffix in (".cu", ".cpp"):
        raise UsageError(f"{path} is not Python: name a file that loads it with torch.utils.cpp_extension.load")
    return Target(text, "", "", str(file), attribute, reference, tuple(arguments.inputs), arguments.like)


def targets_of(arguments: argparse.Namespace) -> list[Target]:
    for shape in arguments.inputs:
        parse_shape(shape)
    if arguments.like and arguments.like not in op_names():
        raise unknown("op", arguments.like, op_names())
    targets = []
    for text in arguments.targets or op_names():
        backend, _, op = text.rpartition(":")
        if op in op_names() and (not backend or backend in backends()) and not Path(text).is_file():
            if arguments.ref or arguments.inputs or arguments.like:
                raise UsageError(
                    "--ref, --inputs and --like go with a file, as in: check my_ops.py:add --ref torch.add"
                )
            targets += builtin_targets([op], [backend] if backend else arguments.backend)
        elif Path(split_target(text)[0]).exists() or "/" in text or "." in text:
            targets.append(file_target(text, arguments))
        else:
            raise unknown("op", op, op_names())
    return list(dict.fromkeys(targets))
