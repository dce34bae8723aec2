"""The files that a run over a folder may read, and a fingerprint of them."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from verify.files import findings_dir
from verify.model.target import Target
from verify.problem.formats.problem_places import problem_folders
from verify.problem.importing import module_of, split_target

_CODE = (".py", ".cu", ".cuh", ".cpp", ".cc", ".cxx", ".c", ".h", ".hpp", ".inc", ".inl", ".ptx", ".cubin", ".so")
_DATA = (".json", ".toml", ".yaml", ".yml", ".ini", ".cfg", ".csv", ".pt", ".pth", ".npy", ".npz", ".safetensors")
_WORKLOADS = (".jsonl",)
_FOREIGN = ("__pycache__", "site-packages", "node_modules")
_MADE_BY_A_TOOL = ("pyvenv.cfg", "build.ninja", "conda-meta")


def files_under(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """In a fixed order. Hidden folders, environments, builds and our own reproducers are left out."""
    findings = findings_dir().resolve()

    def is_users_own(path: Path) -> bool:
        if path.name.startswith(".") or path.name in _FOREIGN or path.resolve() == findings:
            return False
        return not any(os.path.exists(path / mark) for mark in _MADE_BY_A_TOOL)

    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_users_own(Path(parent, name)))
        yield from (Path(parent, name) for name in sorted(names) if name.endswith(suffixes) and name[0] != ".")


def source_folders(targets: Iterable[Target], named: Iterable[Path] = ()) -> list[Path]:
    """The folders of the targets and their references, whole packages where they are in one, none inside another."""
    folders = {folder.resolve() for folder in named}
    for target in targets:
        folders |= problem_folders(target)
        for file in (target.path, split_target(target.reference)[0]):
            if file.endswith(".py"):
                root = module_of(Path(file))[0]
                folders.add(root.joinpath(*Path(file).parent.relative_to(root).parts[:1]))
    return sorted(folder for folder in folders if folders.isdisjoint(folder.parents))


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK) and path.is_file()


def source_files(folders: Iterable[Path], leaving_out: Collection[Path] = ()) -> Iterator[Path]:
    for folder in folders:
        for path in files_under(folder, _CODE + _DATA + _WORKLOADS):
            if path not in leaving_out and _is_readable(path):
                yield path


def fingerprint(files: Iterable[Path], facts: Iterable[object]) -> str:
    """By the time of the last change, which no editor or copy can set back."""
    digest = hashlib.sha256()
    for path in files:
        with contextlib.suppress(FileNotFoundError):  # it was there a moment ago
            status = path.stat()
            digest.update(ascii((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    for fact in facts:
        digest.update(ascii(fact).encode())
    return digest.hexdigest()
