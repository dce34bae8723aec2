"""Accepted findings by target: a table of pyproject.toml, or a TOML file of its own."""

import fnmatch
import os
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from verify.errors import UsageError
from verify.files import validated, write_atomically
from verify.model.options import Options, ids_named
from verify.model.target import Target

FORMAT = 1


class _File(msgspec.Struct, forbid_unknown_fields=True):
    format: int = FORMAT
    accept: dict[str, list[str]] = {}


def key_of(target: Target, folder: Path) -> str:
    """A file goes by its path from the table's own folder, so that the table holds wherever a command is run."""
    if not target.path:
        return target.name
    path = os.path.relpath(target.path, folder)
    return f"{path}:{target.attribute}" if target.attribute else path


@dataclass(frozen=True)
class Accepted:
    folder: Path = Path()
    by_target: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a key may be a pattern, as in "ops/*"

    def ids_for(self, target: Target) -> tuple[str, ...]:
        own = key_of(target, self.folder)
        keys = [own, own.removesuffix(f":{target.attribute}")]
        keys += [key for key in self.by_target if "*" in key and fnmatch.fnmatchcase(own, key)]
        return tuple(dict.fromkeys(each for key in keys for each in self.by_target.get(key, ())))


def with_accepted(options: Options, target: Target, tables: Iterable[Accepted]) -> Options:
    return options.over(Options(accept=tuple(each for table in tables for each in table.ids_for(target))))


def accepted_from(table: Mapping[str, Any], folder: Path) -> Accepted:
    return Accepted(folder.resolve(), {key.removeprefix("./"): ids_named(ids) for key, ids in table.items()})


def read_accepted(path: Path) -> Accepted:
    try:
        stored = validated(tomllib.loads(path.read_text(encoding="utf-8-sig")), _File)
        if stored.format != FORMAT:
            raise UsageError(f"it has format {stored.format}, and this release reads format {FORMAT}")
        return accepted_from(stored.accept, path.parent)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except ValueError as error:
        raise UsageError(f"{path} is no list of accepted findings: {error}") from None


def write_accepted(path: Path, found: Iterable[tuple[Target, Iterable[str], bool]]) -> None:
    """Each target comes with its ids, and whether those are all that it has. Every other entry stays as it is."""
    table = {key: set(ids) for key, ids in read_accepted(path).by_target.items()} if path.exists() else {}
    for target, ids, are_all in found:
        key = key_of(target, path.parent.resolve())
        table[key] = set(ids) if are_all else table.get(key, set()).union(ids)
    accept = {key: sorted(ids) for key, ids in sorted(table.items()) if ids}
    write_atomically(path, tomli_w.dumps({"format": FORMAT, "accept": accept}))
