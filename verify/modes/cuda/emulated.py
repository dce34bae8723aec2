"""Builds CUDA source with g++, against the emulator."""

import functools
import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from verify.files import write_atomically
from verify.modes.cuda import host_and_device, rewrite, toolchain
from verify.modes.device import emulated_card
from verify.modes.observation import CannotEmulate

EMULATOR = Path(__file__).parent / "emulator"
HEADERS = EMULATOR / "include"

# Hooks before every access. They are the emulator's own: see runtime/hooks.h.
_HOOK_FLAGS = (
    "-fsanitize=thread",
    "--param=tsan-distinguish-volatile=1",
    "--param=tsan-instrument-func-entry-exit=0",
    # These would add accesses that the source does not make, or lose the order of its lines.
    *("-fno-tree-loop-im", "-fno-tree-cselim", "-fno-hoist-adjacent-loads", "-fno-reorder-blocks"),
)

# See include/kv/casts.h. A cast must stay next to its check.
_CAST_FLAGS = ("-fsanitize=float-cast-overflow", "-ffixed-xmm15", "-mno-red-zone", "-fno-tree-sink")

_CUB_PARTS = {
    "": "cub config util_type util_ptx version",
    "thread/": "thread_operators",
    "warp/": "warp_reduce warp_scan",
    "block/": "block_reduce block_scan block_load block_store block_radix_sort",
    "device/": "device_reduce device_scan device_radix_sort device_segmented_reduce device_segmented_radix_sort",
}
# Each of our headers, and CUDA's other names for it or for parts of it.
_ALIASES = {
    "cuda_runtime.h": (
        *("cuda.h", "cuda_runtime_api.h", "device_launch_parameters.h", "device_functions.h", "builtin_types.h"),
        *("math_constants.h", "math_functions.h", "vector_types.h", "vector_functions.h", "driver_types.h"),
        *("device_atomic_functions.h", "cuda_profiler_api.h", "cudaTypedefs.h"),
    ),
    "cuda_pipeline.h": ("cuda_pipeline_primitives.h",),
    "cublas_v2.h": ("cublas_api.h", "library_types.h"),
    "kv/functional.h": (
        "cuda/functional",
        *(
            f"cuda/std/{name}"
            for name in (
                "array",
                "cassert",
                "cstddef",
                "cstdint",
                "functional",
                "limits",
                "tuple",
                "type_traits",
                "utility",
            )
        ),
    ),
    "kv/libcudacxx/atomic.h": ("cuda/atomic", "cuda/std/atomic"),
    "kv/libcudacxx/barrier.h": ("cuda/barrier",),
    "kv/libcudacxx/pipeline.h": ("cuda/pipeline",),
    "kv/cub/all.h": tuple(f"cub/{folder}{name}.cuh" for folder, names in _CUB_PARTS.items() for name in names.split()),
}

# The modules that decide what g++ is given.
_TRANSLATORS = ("emulated.py", "rewrite.py", "cpp_text.py", "host_and_device.py", "ptx/*.py")

# The source of each library that has been built or found in the cache: a Path or an Extension.
sources: dict[Path, Any] = {}


def hook_flags() -> tuple[str, ...]:
    major = re.search(r"\) (\d+)\.", toolchain.version(toolchain.gxx()))
    if major and int(major[1]) < 11:
        raise CannotEmulate(f"the CUDA emulator needs g++ 11 or newer, not {major[1]}")
    # A variable that is never set holds a huge number, where the optimiser would pick a harmless zero.
    return (*_HOOK_FLAGS, "-ftrivial-auto-var-init=pattern") if major and int(major[1]) >= 12 else _HOOK_FLAGS


@functools.cache
def device_flags() -> tuple[str, ...]:
    """What makes g++ treat source as nvcc does: integers wrap, types may be punned, and products are fused."""
    cpu = Path("/proc/cpuinfo").read_text().split() if platform.machine() == "x86_64" else []
    return (
        *("-fPIC", "-fvisibility=hidden", "-fno-gnu-unique", "-fno-plt", "-g1", "-Wno-narrowing"),
        *("-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-ffp-contract=fast", "-fexpensive-optimizations"),
        *("-fsanitize=alignment", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-ftrack-macro-expansion=0"),
        *("-fno-reorder-blocks-and-partition", "-fno-optimize-sibling-calls", "-fdiagnostics-plain-output"),
        *(_CAST_FLAGS if platform.machine() == "x86_64" else ()),
        *(f"-m{feature}" for feature in ("fma", "f16c") if feature in cpu),
    )


def contents(folder: Path) -> list[bytes]:
    return [path.read_bytes() for path in sorted(folder.rglob("*")) if path.suffix in (".h", ".cpp")]


@functools.cache
def key() -> list[object]:
    """All of ours that goes into an emulated library. The runtime does not: it is found by name when that is loaded."""
    own = [path.read_bytes() for pattern in _TRANSLATORS for path in sorted(Path(__file__).parent.glob(pattern))]
    return [toolchain.version(toolchain.gxx()), platform.machine(), device_flags(), *own, *contents(HEADERS)]


def variant() -> list[object]:
    """What sets one library apart from another of the same source."""
    return [emulated_card().arch]


def write_headers(folder: Path, contents: Mapping[str, str]) -> None:
    for name, content in contents.items():
        write_atomically(folder / name, f"{content}\n")


@functools.cache
def runtime_library() -> Path:
    def make(folder: Path) -> None:
        flags = ["-std=c++17", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-fno-semantic-interposition"]
        flags += ["-fno-strict-aliasing", "-fcf-protection=none", "-fno-plt", f"-I{HEADERS}"]
        flags += ["-Wl,-soname,kernel-verify-emulator.so"]
        toolchain.run(folder, [toolchain.gxx(), *flags, EMULATOR / "runtime/emulator.cpp", "-o", "emulator.so", "-ldl"])
        for header, aliases in _ALIASES.items():
            write_headers(folder / "include", dict.fromkeys(aliases, f"#include <{header}>"))

    return toolchain.cached("the CUDA emulator", [*key(), *contents(EMULATOR / "runtime")], make) / "emulator.so"


def include_flags() -> list[str]:
    return [
        f"-isystem{folder}" for folder in (HEADERS, runtime_library().with_name("include"), toolchain.PUBLIC_HEADERS)
    ]


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: Sequence[str]
    tests_the_arch: bool  # it may read differently on the host and on the device


def _preprocess(folder: Path, units: Sequence[Unit]) -> list[str]:
    def command(unit: Unit, output: str, *flags: str) -> toolchain.Command:
        qualifiers = ("-include", "kv/qualifiers.h") if unit.tests_the_arch else ()
        return [toolchain.gxx(), *unit.flags, *qualifiers, *flags, "-E", "-xc++", unit.source, "-o", output]

    def take(name: str) -> str:
        text = (folder / name).read_text("utf-8", "surrogateescape")
        (folder / name).unlink()
        return text

    for_the_device = [command(unit, f"unit{number}.device") for number, unit in enumerate(units)]
    for_the_host = [
        command(unit, f"unit{number}.host", "-DKV_HOST_PASS")
        for number, unit in enumerate(units)
        if unit.tests_the_arch
    ]
    toolchain.run(folder, *for_the_device, *for_the_host)
    texts = []
    for number, unit in enumerate(units):
        text = take(f"unit{number}.device")
        texts.append(host_and_device.merge(text, take(f"unit{number}.host")) if unit.tests_the_arch else text)
    return texts


def link_library(
    folder: Path, units: Sequence[Unit], link_flags: Sequence[str] = (), more_passes: Sequence[rewrite.Pass] = ()
) -> str:
    """Make library.so in `folder`. Returns the compiler's warnings."""
    gxx = toolchain.gxx()
    texts = [folder / f"unit{number}.ii" for number in range(len(units))]
    for unit, text, preprocessed in zip(units, texts, _preprocess(folder, units), strict=True):
        passes = (*(rewrite.CUDA if unit.source.suffix == ".cu" else rewrite.CPP), *more_passes)
        if set(_HOOK_FLAGS).issubset(unit.flags):
            passes = (rewrite.conditions, *passes)
        text.write_text(rewrite.apply(passes, preprocessed), "utf-8", "surrogateescape")
    warnings = toolchain.run(folder, *([gxx, *unit.flags, "-c", text] for unit, text in zip(units, texts, strict=True)))
    objects = [text.with_suffix(".o") for text in texts]
    wraps = "-Wl,--wrap=__assert_fail,--wrap=malloc,--wrap=_Znam"
    toolchain.run(folder, [gxx, "-shared", *objects, runtime_library(), wraps, *link_flags, "-o", "library.so"])
    for leftover in (*texts, *objects):
        leftover.unlink()
    return warnings


def build(source: Path, *, hooked: bool, more_flags: Sequence[str] = (), is_device_code: bool = False) -> Path:
    """A library for a .cu file that includes no torch header. Hooks let the emulator see and count accesses.

    With `is_device_code`, its host code is known not to depend on __CUDA_ARCH__, and is read as the device's is.
    """
    folders = [Path(flag[2:]) for flag in more_flags if flag.startswith("-I")]
    files = toolchain.with_headers([source], [toolchain.PUBLIC_HEADERS, *folders])
    # The lanes of a warp are kept in step at volatile accesses, which takes the hooks.
    hooked = hooked or any(re.search(rb"(?<!asm )\bvolatile\b", content) for content in files.values())
    flags = ["-std=c++17", "-w", *device_flags(), *(("-O1", *hook_flags()) if hooked else ("-O2",))]
    flags += [f"-DKV_ARCH={emulated_card().arch}0", *more_flags]

    def make(folder: Path) -> None:
        headers = [*include_flags(), "-include", "cuda_runtime.h", "-include", "kv/as_nvcc.h"]
        tests_the_arch = not is_device_code and any(map(host_and_device.may_differ, files.values()))
        link_library(folder, [Unit(source.resolve(), [*flags, *headers], tests_the_arch)])

    library = toolchain.cached(source.name, [*key(), variant(), flags, *files.values()], make) / "library.so"
    sources[library] = source
    return library
