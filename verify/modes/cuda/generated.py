"""CUDA source that another language hands over as text."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from verify.files import cache_dir, write_atomically
from verify.modes import observation
from verify.modes.cuda import diagnosis, emulated, library, lines, runtime, toolchain
from verify.modes.cuda.extension import calling_files
from verify.modes.observation import CannotEmulate


@functools.cache
def _build(source: Path, flags: tuple[str, ...], is_device_code: bool, variant: str) -> library.Built | str:
    """Or why not, so that a failure is paid for once."""
    runtime.attach()
    try:
        binary = emulated.build(source, hooked=True, more_flags=flags, is_device_code=is_device_code)
        with diagnosis.unresolved_symbols(source.stem, emulated=True):
            return library.emulated_export(binary, source, "kv_entry")
    except toolchain.BuildError as error:
        return str(diagnosis.unbuildable(str(error)))
    except CannotEmulate as error:
        return str(error)


@dataclass
class Source:
    name: str
    text: str
    launcher: str  # our own source, which defines `kv_entry`
    flags: Sequence[str]
    is_device_code: bool = False  # see `emulated.build`
    callers: list[str] = field(default_factory=lambda: list(calling_files()))

    @functools.cached_property
    def _path(self) -> Path:
        whole = f"{self.text}\n#include <kernel_verify/launcher.h>\n{self.launcher}\nKV_EXPORT(kv_entry)\n"
        folder = f"generated-{hashlib.sha256(whole.encode()).hexdigest()[:20]}"
        path = cache_dir().resolve() / "cuda" / folder / f"{self.name}.cu"
        write_atomically(path, whole)
        lines.trace(path, self.text, self.callers)
        return path

    def built(self) -> library.Built:
        observation.own_languages.add("cuda")
        built = _build(self._path, tuple(self.flags), self.is_device_code, str(emulated.variant()))
        if isinstance(built, str):
            raise observation.lack(built)
        return built
