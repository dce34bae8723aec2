"""Where kernel-verify keeps things, and writes that never leave half a file."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from verify.errors import UsageError

T = TypeVar("T")
_findings: ContextVar[Path | None] = ContextVar("findings", default=None)


def cache_dir() -> Path:
    """The folder for builds. Everything in it is keyed on content and can be deleted."""
    if chosen := os.environ.get("KERNEL_VERIFY_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernel-verify"


def findings_dir() -> Path:
    """The folder for saved cases and reproducers."""
    return _findings.get() or Path(os.environ.get("KERNEL_VERIFY_DIR") or ".verify")


@contextlib.contextmanager
def findings_in(folder: Path) -> Iterator[None]:
    """For this thread alone."""
    before = _findings.set(folder)
    try:
        yield
    finally:
        _findings.reset(before)


def write_atomically(path: Path, content: str | bytes | Iterable[str]) -> None:
    """Replace `path` in one step, so that a kill leaves the old file whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                for part in [content] if isinstance(content, str | bytes) else content:
                    file.write(part.encode(errors="backslashreplace") if isinstance(part, str) else part)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON, or is cut short: {error}") from None


def validated(data: Any, kind: type[T]) -> T:
    """JSON's lists and dicts as a `kind`, or a UsageError that says where they are not one."""
    try:
        return msgspec.convert(data, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(str(error)) from None
