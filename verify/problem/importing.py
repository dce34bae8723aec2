"""Imports a user's file as Python would, siblings and packages included."""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from verify.errors import UsageError, unknown


def module_of(path: Path) -> tuple[Path, str]:
    """The folder to import from, and the module's name. A name that is taken gets a suffix."""
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier() and path.stem.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    name = ".".join(parts) if len(parts) > 1 else path.stem.replace(".", "_")
    while getattr(sys.modules.get(name), "__file__", None if name in sys.modules else str(path)) != str(path):
        name += "_"
    return root, name


def import_file(path: Path, name: str | None = None) -> ModuleType:
    root, own_name = module_of(path)
    name = name or own_name
    if name in sys.modules:
        return sys.modules[name]
    # Behind the installed packages: a kernel saved as triton.py or random.py must not stand in for them.
    shadows = any((path.parent / f"{taken}.py").exists() for taken in (*sys.stdlib_module_names, "triton", "torch"))
    for folder in dict.fromkeys(map(str, (root, path.parent))):
        if folder not in sys.path:
            sys.path.insert(len(sys.path) if shadows or root != path.parent else 0, folder)
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        # From the source, never from cached bytecode: that is keyed on whole seconds, and a quick fix would be missed.
        exec(loader.source_to_code(path.read_bytes(), str(path)), vars(module))
    except BaseException:
        del sys.modules[name]
        raise
    return module


def attribute_of(module: ModuleType, dotted: str) -> Any:
    found: Any = module
    for part in dotted.split("."):
        if not hasattr(found, part):
            public = [name for name in dir(found) if not name.startswith("_") and callable(getattr(found, name, None))]
            raise unknown(f"name in {Path(module.__file__ or module.__name__).name}:", part, public)
        found = getattr(found, part)
    return found


def split_target(text: str) -> tuple[str, str]:
    """FILE:NAME. A colon that is part of an existing path stays in it."""
    path, colon, name = text.rpartition(":")
    return (path, name) if colon and name and "/" not in name and not Path(text).exists() else (text, "")


def joined_target(path: object, name: str) -> str:
    return f"{path}:{name}" if name else str(path)


def existing_file(text: str) -> Path:
    path = Path(text).expanduser()
    if not path.is_file():
        raise UsageError(f"{text} is a folder, not a file" if path.is_dir() else f"no such file: {text}")
    return path.resolve()


def find_reference(text: str, beside: ModuleType) -> Any:
    """`torch.add`, `F.relu`, `package.module:name`, `FILE:NAME`, or a name in the kernel's own file."""
    if text == "self":
        return text
    where, name = split_target(text)
    if where.endswith(".py"):
        return attribute_of(import_file(existing_file(where)), name or "reference")
    if not name and hasattr(beside, text.partition(".")[0]):
        return attribute_of(beside, text)
    dotted = (f"torch.nn.functional.{text[2:]}" if text.startswith("F.") else text).replace(":", ".").split(".")
    for cut in range(len(dotted) - 1, 0, -1):
        try:
            return attribute_of(importlib.import_module(".".join(dotted[:cut])), ".".join(dotted[cut:]))
        except (ModuleNotFoundError, TypeError, ValueError) as error:
            if isinstance(error, UsageError):
                raise
    raise UsageError(f"cannot find the reference {text!r}: write it as torch.add, F.relu or FILE:NAME")
