"""The source files in a solution.json, written out and then imported or built."""

import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from verify.errors import UsageError
from verify.files import cache_dir, write_atomically
from verify.modes import cache
from verify.modes.cuda.tvm_binding import tvm_ffi_module
from verify.problem.formats.problem_files import CompileOptions, Solution, content_of, inside
from verify.problem.importing import attribute_of, import_file

_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_SOL_CUDA_FLAGS = ["-O3", "--use_fast_math"]  # if it has `compile_options` that name none. Without those, no flags


def sources_of(solution: Solution, path: Path) -> dict[str, bytes]:
    """By their paths. `path` is that of the solution's own file."""
    sources: dict[str, bytes] = {}
    for source in solution.sources:
        what = f"{path}: the source path {source.path!r}"
        beside = inside(path.parent, source.path, what)
        if ".." in Path(source.path).parts:
            raise UsageError(f"{what} leaves its folder")
        name = str(Path(source.path))
        if any(Path(name).is_relative_to(other) or Path(other).is_relative_to(name) for other in sources):
            raise UsageError(f"{what} is taken by another source")
        if source.content or (source.content == "" and not beside.is_file()):
            sources[name] = source.content.encode(errors="backslashreplace")
        elif not beside.is_file():
            raise UsageError(f"{what} has no `content`, and no such file lies beside the solution")
        elif not beside.resolve().is_relative_to(path.parent):
            raise UsageError(f"{what} leaves its folder")
        else:
            sources[name] = content_of(beside)
    file, separator, function = solution.spec.entry_point.partition("::")
    if not (separator and function):
        raise UsageError(f"{path}: `entry_point` is {solution.spec.entry_point!r}, which is not FILE::FUNCTION")
    if str(Path(file)) not in sources:
        raise UsageError(f"{path}: `entry_point` names {file}, which is not among the `sources`")
    return sources


def written_out(sources: Mapping[str, bytes]) -> Path:
    """Triton and the compilers read files. The folder is named after its content, so their caches keep working."""
    folder = cache_dir().resolve() / "sources" / hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:24]
    if not cache.is_whole(folder):
        for name, content in sources.items():
            write_atomically(folder / name, content)
        cache.seal(folder)
    return folder


def imported(folder: Path, file: str) -> ModuleType:
    """Its files may import each other by name, or as parts of one package."""
    package = ModuleType(f"solution_{folder.name}")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return import_file(folder / file, ".".join([package.__name__, *Path(file).with_suffix("").parts]))


def _library_flags(solution: Solution, text: str) -> tuple[list[str], list[str]]:
    """The folders of headers, and the linker's flags, for the libraries that the source uses."""
    includes, links = list[str](), list[str]()
    if re.search(r'#\s*include\s*[<"](cutlass|cute)/', text) and not any(
        "cutlass/" in x.path for x in solution.sources
    ):
        cutlass = Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))
        if not (cutlass / "include").is_dir():
            raise UsageError(f"{solution.name} needs CUTLASS, which is not in {cutlass}: set CUTLASS_DIR")
        includes += [str(cutlass / "include"), str(cutlass / "tools/util/include")]
    if re.search(r'#\s*include\s*[<"]cudnn', text) and (cudnn := importlib.util.find_spec("nvidia.cudnn")):
        for folder in cudnn.submodule_search_locations or ():  # torch's own copy, which has no libcudnn.so
            includes.append(f"{folder}/include")
            links += map(str, Path(folder).glob("lib/libcudnn.so.*"))
    if re.search(r"\bcu[A-Z]\w+\s*\(", text):
        links.append("-lcuda")
    return includes, links


def _built(solution: Solution, folder: Path, sources: Mapping[str, bytes]) -> Any:
    from torch.utils import cpp_extension  # slow to import

    options = solution.spec.compile_options or CompileOptions()
    usual = [] if solution.is_flashinfer or solution.spec.compile_options is None else _SOL_CUDA_FLAGS
    includes, links = _library_flags(solution, b"\n".join(sources.values()).decode(errors="replace"))
    files = [str(folder / name) for name in sources if name.endswith(_COMPILED)]
    if not files:
        raise UsageError(f"{solution.name} has no source file to compile: none ends in {', '.join(_COMPILED)}")
    if (solution.spec.binding or ("tvm-ffi" if solution.is_flashinfer else "torch")) == "tvm-ffi":
        return tvm_ffi_module(solution.name, files, [str(folder), *includes], links, solution.spec.language != "cpp")
    return cpp_extension.load(
        "benchmark_kernel",  # the name that SOL-ExecBench builds under, which a source may spell out
        files,
        extra_cflags=options.cflags,
        extra_cuda_cflags=usual if options.cuda_cflags is None else options.cuda_cflags,
        extra_ldflags=[*options.ld_flags, *links],
        extra_include_paths=[str(folder), *includes],
        with_cuda=solution.spec.language != "cpp" or None,
    )


def entry_point(solution: Solution, sources: Mapping[str, bytes]) -> Callable[..., Any]:
    file, _, function = solution.spec.entry_point.partition("::")
    folder = written_out(sources)
    module = imported(folder, file) if file.endswith(".py") else _built(solution, folder, sources)
    if not hasattr(module, function.partition(".")[0]):
        raise UsageError(f"the `entry_point` of {solution.name} names {function}, which {file} does not define")
    found: Callable[..., Any] = attribute_of(module, function)
    return found
