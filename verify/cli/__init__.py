"""The `kernel-verify` command. It imports no torch: that is the workers' business."""

import argparse
import contextlib
import io
import signal
import sys
from collections.abc import Callable, Sequence
from importlib import metadata
from typing import Any

from verify.cli import bench, check, compare, doctor, grade, record, replay, serve
from verify.errors import UsageError
from verify.search.store.cases import saved_from_json

COULD_NOT_CHECK = 2


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="kernel-verify",
        description="Finds the smallest input on which a CUDA or Triton kernel differs from a torch reference.",
        epilog="Exit status: 0 nothing found, 1 a finding or a regression, 2 could not check.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {metadata.version('kernel-verify')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (check, record, grade, serve, replay, bench, compare, doctor):
        module.register(commands)
    return parser


def _guarded(command: Callable[[], int]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        return command()
    except UsageError as error:
        print(f"kernel-verify: {error}", file=sys.stderr)
        return COULD_NOT_CHECK
    except KeyboardInterrupt:
        print("kernel-verify: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    with contextlib.suppress(ValueError):  # only the main thread may
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    return _guarded(lambda: arguments.run(arguments))


def replay_saved(saved: dict[str, Any]) -> int:
    """What reproducers call. Users keep those scripts, so this name and its argument must stay."""
    return _guarded(lambda: replay.replay_and_print(saved_from_json(saved), None))
