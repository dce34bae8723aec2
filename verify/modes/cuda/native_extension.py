"""Builds a torch extension as torch does, in a folder that is keyed on its content."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import ninja
import torch

from verify.errors import UsageError
from verify.files import write_atomically
from verify.modes import observation
from verify.modes.cuda import diagnosis, emulated, lean_headers, toolchain, torch_internals
from verify.modes.cuda.extension import Extension, interception, load_built
from verify.modes.cuda.native_split import DoesNotSplit, split
from verify.modes.cuda.uninstalled import ExtensionFinder

_COMPLAINTS = "complaints.txt"
_LEAVES_THE_HOST_AS_IT_IS = re.compile(
    r"$|-[DUIOgwl]|-W(?!error)|-std=c\+\+(?:17|20)|--?(?:use_fast_math|lineinfo|arch|gencode|expt-|maxrreg|fmad|ftz|prec-)"
    r"|arch=|sm_|-Xptxas|--ptxas|-v$"
)
_VISIBLE_INSTANCES = "-static-global-template-stub=false"  # or since CUDA 13 no other file can launch a template
_loaded: dict[Path, Any] = {}


def _build(extension: Extension, folder: Path, first_paths: Sequence[Path] = ()) -> None:
    home = toolchain.nvcc().parent.parent if extension.with_cuda else None
    spare = toolchain.spare_header_flags()
    # The wheels hold the runtime under its versioned name alone, and torch links with -lcudart.
    for runtime in toolchain.in_wheels("lib/libcudart.so.*")[:1]:
        (folder / "libcudart.so").unlink(missing_ok=True)
        (folder / "libcudart.so").symlink_to(runtime)
    path = os.pathsep.join(filter(None, [os.environ.get("PATH"), ninja.BIN_DIR]))
    with mock.patch.dict(os.environ, PATH=path):
        torch_internals.build_extension(
            str(home) if home else None,
            name=extension.name,
            sources=[str(source) for source in extension.sources_in(folder)],
            extra_cflags=[*extension.cflags, *spare],
            extra_cuda_cflags=[*extension.cuda_flags, *(f"-Xcompiler={flag}" for flag in spare)],
            extra_ldflags=[*extension.link_flags, f"-L{folder}"],
            extra_include_paths=[str(each) for each in (*first_paths, *extension.include_paths)],
            build_directory=str(folder),
            verbose=False,
            with_cuda=extension.with_cuda,
        )


@functools.cache
def _nvcc_would(*flags: str) -> str:
    """Its settings and steps. Empty if it does not know a flag."""
    command = [str(toolchain.nvcc()), "--dryrun", *flags, "-c", "kernel.cu"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if done.returncode else done.stderr


def _undefined_in(binary: Path) -> list[str]:
    listed = toolchain.run(binary.parent, ["nm", "--undefined-only", "--demangle", binary])
    return [line.split(maxsplit=1)[1] for line in listed.splitlines()]


def _compile_for_the_host(extension: Extension, host: str, folder: Path) -> None:
    """Leaves main.o and host.o."""
    main, cuda = extension.sources
    emulated.write_headers(folder, {"main.cpp": extension.files[main].decode(), "host.cpp": host})
    lean = lean_headers.include_paths(extension, folder)[0]
    common = [toolchain.gxx(), *lean_headers.host_flags(), f"-I{lean}", *toolchain.spare_header_flags(), "-c"]
    common += [f"-isystem{path}" for path in re.findall(r'^#\$ INCLUDES="-I([^"]+)"', _nvcc_would(), re.MULTILINE)]
    as_nvcc = [*torch_internals.nvcc_macros(), "-include", "kv/as_nvcc_on_the_host.h"]
    as_nvcc += ["-DKV_NAMES_HALF_TYPES"] * bool(re.search("half|bfloat16", host))
    toolchain.run(
        folder,
        [*common, *extension.source_flags(main), "main.cpp"],
        [*common, *extension.source_flags(cuda), *as_nvcc, "host.cpp"],
    )


def _build_in_halves(extension: Extension, folder: Path) -> None:
    """Raises DoesNotSplit, or the RuntimeError of a build."""
    is_usual = [source.suffix for source in extension.sources] == [".cpp", ".cu"] and len(extension.files) == 2
    if not is_usual or not all(map(_LEAVES_THE_HOST_AS_IT_IS.match, (*extension.cflags, *extension.cuda_flags))):
        raise DoesNotSplit
    halves, work = split(extension.files[extension.sources[1]].decode()), folder / "halves"
    _compile_for_the_host(extension, halves.host, work)
    (device := work / "device.cu").write_text(halves.device_with(halves.kernels_among(_undefined_in(work / "host.o"))))
    flags = (*extension.cuda_flags, *([_VISIBLE_INSTANCES] if _nvcc_would(_VISIBLE_INSTANCES) else []))
    objects = (str(work / "main.o"), str(work / "host.o"), *extension.link_flags)
    _build(replace(extension, sources=(device,), cuda_flags=flags, link_flags=objects, inline=False), folder)
    if halves.kernels_among(_undefined_in(folder / f"{extension.name}.so")):
        raise DoesNotSplit


def _build_leanly_if_it_can_be(extension: Extension, folder: Path) -> None:
    if lean_headers.suits(extension):
        with contextlib.suppress(DoesNotSplit, RuntimeError, UnicodeError, UsageError):
            return _build_in_halves(extension, folder)
        try:
            return _build(extension, folder, lean_headers.include_paths(extension, folder))
        except RuntimeError as error:  # as a rule, only torch's own headers can say that it does not compile
            if diagnosis.binding_is_broken(str(error), extension.text):
                raise
    _build(extension, folder)


def _make(extension: Extension, folder: Path) -> None:
    """Leaves the library, or the compiler's complaints so that a failure is not paid for twice."""
    try:
        _build_leanly_if_it_can_be(extension, folder)
    except RuntimeError as error:
        if "Error building extension" not in str(error):
            raise
        if re.search(r"No such file|cannot find -l|unsupported GNU|terminated program|No space left", str(error)):
            reason = diagnosis.first_error(str(error))[0]
            raise UsageError(f"this machine cannot build {extension.name}: {reason}") from None
        write_atomically(folder / _COMPLAINTS, str(error))


def load(extension: Extension) -> Any:
    key = [*extension.key(), *lean_headers.key()]
    if extension.with_cuda:
        observation.own_languages.add("cuda")
        devices = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
        key += [toolchain.version(toolchain.nvcc()), os.environ.get("TORCH_CUDA_ARCH_LIST") or sorted(set(devices))]
    folder = toolchain.folder_for(extension.name, key)
    if folder not in _loaded:
        extension.note_origins(folder)
        toolchain.cached(extension.name, key, functools.partial(_make, extension))
        if (folder / _COMPLAINTS).exists():
            raise diagnosis.broken(extension.name, (folder / _COMPLAINTS).read_text("utf-8"))
        with diagnosis.unresolved_symbols(extension.name, emulated=False):
            _loaded[folder] = load_built(extension, folder / f"{extension.name}.so")
    return _loaded[folder]


@functools.cache
def _replacements() -> list[torch_internals.Replacement]:
    return interception(load)


@contextlib.contextmanager
def building() -> Iterator[None]:
    """On a GPU: `load` and `load_inline` build into our cache, off the clock, and never wait on a stale lock."""
    with torch_internals.replaced(_replacements()), ExtensionFinder(load).installed():
        yield
