"""Tells the kernels in a folder from its helpers. No file is run to find out, as a folder may hold a setup.py."""

import ast
import os
import symtable
import warnings
from dataclasses import dataclass
from pathlib import Path

from verify.problem.formats.problem_places import looks_like_a_solution
from verify.problem.sources import files_under

_KEY_NAMES = frozenset({"kernel", "reference", "like", "inputs", "calls", "ModelNew", "Model", "get_inputs"})

_SOLUTIONS = frozenset({"ModelNew", "custom_kernel"})


@dataclass(frozen=True)
class Survey:
    kernels: list[Path]  # broken files too: checking one says what is wrong with it
    helpers: list[Path]


@dataclass(frozen=True)
class _Outline:
    bound: frozenset[str]  # the key names that it has
    own: frozenset[str]  # those that it does not merely import
    starred: frozenset[str]  # the modules of `from module import *`


def _outline(path: Path, key_names: frozenset[str], imported: set[str]) -> _Outline | None:
    """None for a file that is no Python. Adds to `imported` every name that may be a module it imports."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source := path.read_bytes())
            symbols = symtable.symtable(source, str(path), "exec").get_symbols()  # type: ignore[arg-type]
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    starred = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module, names = getattr(node, "module", None) or "", [alias.name for alias in node.names]
            imported.update({part for name in (module, *names) for part in name.split(".")} - {path.stem})
            if "*" in names:
                starred.add(module.rpartition(".")[2])
    named = [symbol for symbol in symbols if symbol.get_name() in key_names]
    own = frozenset(symbol.get_name() for symbol in named if symbol.is_assigned())
    return _Outline(own | {symbol.get_name() for symbol in named if symbol.is_imported()}, own, frozenset(starred))


def survey(folder: Path, attribute: str = "", has_reference: bool = False) -> Survey:
    """`attribute` is the NAME of DIR:NAME. `has_reference` says that the command line names one for all."""
    kernel_names = {attribute.partition(".")[0]} if attribute else {"kernel", "ModelNew", "custom_kernel"}
    imported: set[str] = set()
    files = [path for path in files_under(folder, (".py",)) if os.path.isfile(path) or not os.path.exists(path)]
    outlines = {path: _outline(path, _KEY_NAMES | kernel_names, imported) for path in files}

    def is_helper(path: Path, outline: _Outline) -> bool:
        starred = filter(None, (outlines.get(path.with_name(f"{module}.py")) for module in outline.starred))
        bound = outline.bound.union(*(other.bound for other in starred))
        described = bool(bound & {"reference", "like", "Model"}) and bool(
            bound & {"inputs", "calls", "like", "get_inputs"}
        )
        if bound & kernel_names and described:
            return False
        if path.stem in imported or path.stem in ("__init__", "conftest"):
            return not (outline.own & kernel_names and (has_reference or attribute or outline.own & _SOLUTIONS))
        # Nobody imports it, so a reference with inputs and no kernel is a mistake that must not pass in silence.
        return not (outline.own & kernel_names or (described and not attribute))

    helpers = dict.fromkeys(path for path, outline in outlines.items() if outline and is_helper(path, outline))
    kernels = [path for path in files if path not in helpers]
    if not attribute:
        kernels += filter(looks_like_a_solution, files_under(folder, (".json",)))
    return Survey(kernels, list(helpers))
