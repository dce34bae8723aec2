"""Finds the compilers, and runs builds into a cache that is keyed on content."""

import functools
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import ninja

from verify.errors import UsageError
from verify.files import cache_dir
from verify.modes import cache, clock

PUBLIC_HEADERS = Path(__file__).parent / "include"
Command = Sequence[object]

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


class BuildError(RuntimeError):
    """A compiler rejected its input. The message is its output."""


def in_wheels(pattern: str) -> list[Path]:
    """Files of NVIDIA's Python packages, which torch and the `nvcc` extra install."""
    wheels = importlib.util.find_spec("nvidia")
    roots = (wheels.submodule_search_locations if wheels else None) or ()
    return [path for root in roots for path in sorted(Path(root).glob(f"*/{pattern}"))]


def spare_header_flags() -> list[str]:
    """For g++. torch's CUDA headers include those of cuBLAS and cuSPARSE, which a small toolkit lacks."""
    return [f"-idirafter{folder}" for folder in in_wheels("include")]


@functools.cache
def find_nvcc() -> Path | None:
    """nvcc from CUDA_HOME, the PATH, the `nvcc` extra or /usr/local/cuda, in that order."""
    candidates = [
        *(Path(home, "bin/nvcc") for name in ("CUDA_HOME", "CUDA_PATH") if (home := os.environ.get(name))),
        *([Path(found)] if (found := shutil.which("nvcc")) else []),
        *in_wheels("bin/nvcc"),
        Path("/usr/local/cuda/bin/nvcc"),
    ]
    return next((path for path in candidates if os.access(path, os.X_OK)), None)


def nvcc() -> Path:
    if found := find_nvcc():
        return found
    raise UsageError(
        "CUDA source needs nvcc, and none was found. Install it with `pip install 'kernel-verify[nvcc]'`, "
        "or set CUDA_HOME to a CUDA toolkit."
    )


@functools.cache
def gxx() -> Path:
    if found := shutil.which("g++"):
        return Path(found)
    raise UsageError("with no GPU, CUDA source is built by g++ 11 or newer, and there is no g++ on the PATH")


@functools.cache
def version(compiler: Path) -> str:
    return subprocess.run([compiler, "--version"], capture_output=True, text=True, check=False).stdout


def with_headers(sources: Iterable[Path], folders: Sequence[Path]) -> dict[Path, bytes]:
    """The content of `sources` and of all they include from their own folders or from `folders`."""
    found: dict[Path, bytes] = {}
    waiting = list(sources)
    while waiting:
        path = waiting.pop().resolve()
        if path in found:
            continue
        try:
            found[path] = path.read_bytes()
        except OSError as error:
            raise UsageError(f"cannot read {path}: {error.strerror}") from None
        for name in _INCLUDE.findall(found[path]):
            waiting += [near for folder in (path.parent, *folders) if (near := folder / os.fsdecode(name)).is_file()]
    return found


def folder_for(name: str, key: Iterable[object]) -> Path:
    digest = hashlib.sha256(repr([cache.FORMAT, *key]).encode(errors="backslashreplace")).hexdigest()[:20]
    return cache_dir().resolve() / "cuda" / f"{re.sub(r'[^A-Za-z0-9_]', '_', name)}-{digest}"


def _emptied(folder: Path) -> None:
    """Of what a damaged or unfinished build has left."""
    shutil.rmtree(folder, ignore_errors=True)
    cache.claim(folder)


def cached(name: str, key: Iterable[object], make: Callable[[Path], object]) -> Path:
    """The folder that `make` has filled for this key, now or earlier."""
    folder = folder_for(name, key)
    if cache.is_whole(folder):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        hint = "Set KERNEL_VERIFY_CACHE to another place."
        raise UsageError(f"cannot write {folder}: {error.strerror}. {hint}") from None
    with clock.paused(f"compiling {name}"), cache.lock(folder):
        if not cache.is_whole(folder):
            _emptied(folder)
            make(folder)
            cache.seal(folder)
    return folder


def run(folder: Path, *commands: Command) -> str:
    """Run independent commands side by side in `folder`, and return what they print."""
    rules = ["rule run\n  command = $line\n"]
    for number, command in enumerate(commands):
        rules.append(f"build step{number}: run\n  line = {shlex.join(map(str, command)).replace('$', '$$')}\n")
    (folder / "build.ninja").write_text("".join(rules))
    program = shutil.which("ninja", path=ninja.BIN_DIR or None) or "ninja"
    done = subprocess.run(
        [program, "--quiet"],
        cwd=folder,
        env={**os.environ, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        raise BuildError(re.sub(r"^(FAILED: .*\n.*|ninja: .*)\n", "", done.stdout, flags=re.MULTILINE))
    return done.stdout
