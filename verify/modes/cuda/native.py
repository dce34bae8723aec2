"""Builds a .cu file with nvcc."""

from pathlib import Path

from verify.modes.cuda import toolchain


def build(source: Path, *arches: str) -> Path:
    """The folder with library.so for `arches` ("sm_90"), and ptxas.txt, the assembler's account of each kernel."""
    nvcc = toolchain.nvcc()
    # Hopper's own instructions (wgmma, setmaxnreg) exist only in the target with the suffix.
    numbers = ["90a" if arch == "sm_90" else arch.removeprefix("sm_") for arch in arches]
    flags = [
        *("-std=c++17", "-O3", "-lineinfo", "--expt-relaxed-constexpr", "-Xptxas=-v"),
        *(f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers),
        # Its own static copy of the runtime keeps the library independent of the one that torch ships.
        *("-shared", "-Xcompiler=-fPIC,-fvisibility=hidden,-fno-gnu-unique", "-Xlinker=--exclude-libs=ALL"),
    ]
    wheel_libraries = nvcc.parent.parent / "lib"  # nvcc looks in lib64 only

    def make(folder: Path) -> None:
        paths = [f"-I{toolchain.PUBLIC_HEADERS}", *([f"-L{wheel_libraries}"] if wheel_libraries.is_dir() else [])]
        account = toolchain.run(folder, [nvcc, *flags, *paths, source.resolve(), "-o", "library.so"])
        (folder / "ptxas.txt").write_text(account)

    contents = toolchain.with_headers([source], [toolchain.PUBLIC_HEADERS]).values()
    return toolchain.cached(source.name, [toolchain.version(nvcc), flags, *contents], make)
