"""Builds a torch extension, unchanged, for the emulator."""

import dataclasses
import functools
import inspect
import json
import re
import sysconfig
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from verify.errors import UsageError
from verify.files import write_atomically
from verify.modes import cache, observation
from verify.modes.cuda import (
    cutlass,
    diagnosis,
    emulated,
    last_word,
    rewrite,
    runtime,
    strictness,
    toolchain,
    torch_headers,
)
from verify.modes.cuda.extension import Extension, load_built
from verify.modes.observation import CannotEmulate, own_languages

# Host code gets the CPU wherever it says CUDA. A kernel that it registers for the CPU is put out of the way.
_PASSES = (
    rewrite.substitution(r"(?:\.\s*type\s*\(\s*\)\s*)?(\.|->)\s*is_cuda\s*\(", r"\1is_cpu("),
    rewrite.substitution(r"\bDispatchKey\s*::\s*CPU\b", "DispatchKey::PrivateUse3"),
    rewrite.substitution(r"\b(k|(?:DeviceType|DispatchKey|Backend)\s*::\s*(?:Autograd)?)CUDA\b", r"\1CPU"),
    rewrite.substitution(r'\b([dD]evice\s*\w*\s*\(|to\s*\()\s*"cuda(?::\d+)?"', r'\1"cpu"'),
    rewrite.substitution(r"\bkDLCUDA\b(?!\s*=[^=])", "kDLCPU"),
    rewrite.substitution(r"\.\s*cuda\s*\(\s*\)", ".cpu()"),
    # A real build exports every name, and ours only those that ask for it.
    rewrite.substitution(r"\b(PyObject\s*\*\s*PyInit_\w+)", r'__attribute__((visibility("default"))) \1'),
)
_NEEDS_ALL_OF_TORCH = re.compile(rb"\b(?:py|pybind11)::|\btorch::(?:nn|autograd|fft|special|cuda|jit)\b")
_MAY_NEED_ALL_OF_TORCH = re.compile(
    r"error: .*(?:(?:member of|namespace) '(?:torch|at|c10)\b|has not been declared|incomplete type|kv::binding"
    r"|pybind11|'(?:PYBIND|THP|HANDLE_TH)\w+')|kv/binding\.h:\d+:\d+: error"
)

_loaded: dict[Path, Any] = {}


def _compile(extension: Extension, folder: Path, sources: Sequence[Path], all_of_torch: bool) -> str:
    units = []
    # Of an inline function that several units define, the linker keeps the first: let it be one with hooks.
    for source in sorted(sources, key=lambda source: source.suffix != ".cu"):
        files = toolchain.with_headers([source], extension.header_folders)
        whole = all_of_torch or any(map(_NEEDS_ALL_OF_TORCH.search, files.values()))
        # A system header would not be rewritten.
        own_flags = (re.sub("^-isystem", "-I", flag) for flag in extension.source_flags(source))
        flags = [*torch_headers.flags(source, whole), *cutlass.flags(files), *own_flags]
        units.append(emulated.Unit(source, flags, source.suffix == ".cu" and cutlass.others_test_the_arch(files)))
    libraries = Path(torch.__file__).with_name("lib")
    link_flags = [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    return emulated.link_library(folder, units, link_flags, _PASSES)


def _lack(extension: Extension, output: str) -> CannotEmulate:
    return diagnosis.lacking(extension.text) or diagnosis.unbuildable(output)


def _build(extension: Extension, folder: Path, sources: Sequence[Path]) -> str:
    """With the light headers if it can be. Returns the compiler's warnings."""
    try:
        return _compile(extension, folder, sources, all_of_torch=False)
    except toolchain.BuildError as error:
        is_hopeless = diagnosis.binding_is_broken(str(error), extension.text) or diagnosis.lacking(extension.text)
        if is_hopeless or not _MAY_NEED_ALL_OF_TORCH.search(str(error)):
            raise
    return _compile(extension, folder, sources, all_of_torch=True)


def _named_in(output: str, sources: Sequence[Path]) -> list[Path]:
    return [source for source in sources if re.search(rf"{re.escape(str(source))}[:(]\d", output)] or list(sources)


def _complaints_if_built(
    extension: Extension, folder: Path, sources: Sequence[Path], warnings: str, quick: str | None
) -> str:
    """Why a real build would fail, though g++ made a library. `quick` is what `last_word.quickly` gave."""
    ours = strictness.complaints(extension, warnings)
    doubted = _named_in(ours + (quick or ""), sources)
    if not (ours or quick) or (quick == "" and all(source.suffix == ".cu" for source in doubted)):
        return ""
    if ours and quick and diagnosis.first_error(ours)[1] == diagnosis.first_error(quick)[1]:
        return ours  # both stop at one line, and these words name the cause
    full = last_word.in_full(extension, folder, doubted)
    return ours if full is None else full


def _complaints_if_rejected(
    extension: Extension, folder: Path, sources: Sequence[Path], output: str, quick: str | None
) -> str:
    """Why a real build would fail too. Empty if the fault is the emulator's, or may be."""
    rejected = _named_in(output, sources)
    only_device_code = all(source.suffix == ".cu" for source in rejected)
    is_certain = diagnosis.binding_is_broken(output, extension.text) or (
        diagnosis.surely_broken(output) and not diagnosis.uses_a_library(extension.text)
    )
    if is_certain and not only_device_code:  # a .cpp file goes to g++ on a GPU machine too
        return output
    if (quick == "" and only_device_code) or (not quick and diagnosis.lacking(extension.text)):
        return ""
    full = last_word.in_full(extension, folder, rejected)
    if full is None:
        return output if is_certain else ""
    return full


def _make(extension: Extension, folder: Path) -> None:
    """Leaves library.so, or failure.json so that a failure is not paid for twice."""
    sources = extension.sources_in(folder)
    with ThreadPoolExecutor(1) as beside:
        quick = beside.submit(last_word.quickly, extension, folder, sources)
        try:
            warnings = _build(extension, folder, sources)
            output, complaints = "", _complaints_if_built(extension, folder, sources, warnings, quick.result())
        except toolchain.BuildError as error:
            output = strictness.without_warnings(str(error))
            if re.search(r"terminated program|No space left|out of memory|Cannot allocate", output):
                raise UsageError(f"cannot build {extension.name}: {diagnosis.first_error(output)[0]}") from None
            complaints = _complaints_if_rejected(extension, folder, sources, output, quick.result())
        finally:
            for leftover in folder.glob("unit*"):
                leftover.unlink()
    if complaints or output:
        failure = {"format": cache.FORMAT, "broken": bool(complaints), "output": complaints or output}
        write_atomically(folder / "failure.json", json.dumps(failure))


def with_faults(function: Callable[..., Any]) -> Callable[..., Any]:
    """C++ can only throw a RuntimeError out of a failed launch. This raises what the launch really ended with."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        named = {f"argument {at}": arg for at, arg in enumerate(args)} | kwargs
        with observation.calling(named), runtime.pending_first():
            return function(*args, **kwargs)

    return call


def load(extension: Extension) -> Any:
    try:
        return _load(extension)
    except CannotEmulate as error:
        observation.lacked.append(error)
        raise


def _load(extension: Extension) -> Any:
    runtime.attach()
    own_languages.add("cuda")
    key = [*extension.key(), emulated.key(), emulated.variant(), torch_headers.key(), last_word.key()]
    key += [Path(__file__).with_name(name).read_bytes() for name in ("emulated_extension.py", "strictness.py")]
    folder = toolchain.folder_for(extension.name, key)
    if folder not in _loaded:
        if not Path(sysconfig.get_path("include"), "Python.h").exists():
            raise CannotEmulate("a torch extension needs Python's C headers, and Python.h is not installed")
        extension.note_origins(folder)
        toolchain.cached(extension.name, key, functools.partial(_make, extension))
        if (folder / "failure.json").exists():
            failure = json.loads((folder / "failure.json").read_text())
            output = failure["output"]
            raise diagnosis.broken(extension.name, output) if failure["broken"] else _lack(extension, output)
        lasting = tuple(folder / source.name for source in extension.sources) if extension.inline else extension.sources
        emulated.sources[folder / "library.so"] = dataclasses.replace(extension, sources=lasting)
        with diagnosis.unresolved_symbols(extension.name, emulated=True):
            _loaded[folder] = module = load_built(extension, folder / "library.so")
        if extension.is_python_module:
            for name, function in inspect.getmembers(module, inspect.isbuiltin):
                if not name.startswith("__"):
                    setattr(module, name, with_faults(function))
    return _loaded[folder]
