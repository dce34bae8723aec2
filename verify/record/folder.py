"""The folder of check files. A file says what it held when it was written, so an edit of it is never lost."""

import hashlib
import importlib.machinery
import re
import sys
from collections.abc import Collection
from pathlib import Path

from verify.errors import UsageError
from verify.files import write_atomically
from verify.record.calls import FORMAT, Import

_HEAD = "# Written by `kernel-verify record` (format {}, {}). Once you edit it, it is never written again.\n"
_READ = re.compile(rb"# Written by `kernel-verify record` \(format \d+, (\w+)\)[^\n]*\n(.*)", re.DOTALL)


def _digest(body: bytes) -> str:
    return hashlib.sha256(body.replace(b"\r\n", b"\n")).hexdigest()[:12]


def is_ours_to_write(path: Path) -> bool:
    try:
        match = _READ.fullmatch(path.read_bytes())
    except FileNotFoundError:
        return not path.is_symlink()
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    return bool(match and match[1].decode() == _digest(match[2]))


def write(path: Path, body: str) -> None:
    write_atomically(path, _HEAD.format(FORMAT, _digest(body.encode(errors="backslashreplace"))) + body)


def _holds(path: Path, where: Import) -> bool:
    """Whether a file that an earlier run wrote is about this function. The user's own may be about anything."""
    text = path.read_text(errors="replace")
    return not _READ.fullmatch(text.encode()) or f"# {where.dotted}," in text or f"# {where.dotted}\n" in text


def name_for(where: Import, suffix: str, folder: Path, taken: Collection[Path], roots: Collection[str]) -> Path:
    """The function's own name, unless another function has it, or a file of that name would hide a module."""
    for stem in (where.name, f"{where.module.rpartition('.')[2]}_{where.name}", where.dotted.replace(".", "_")):
        stem += suffix
        places = [*roots, *(each for each in sys.path if Path(each).resolve() != folder.resolve())]
        if stem in sys.stdlib_module_names or importlib.machinery.PathFinder.find_spec(stem, places):
            stem = f"check_{stem}"
        path = folder / f"{stem}.py"
        if path not in taken and (not path.is_file() or _holds(path, where)):
            break
    return path
