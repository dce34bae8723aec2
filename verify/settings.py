"""Defaults from `[tool.kernel-verify]` in pyproject.toml."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path

from verify.errors import UsageError, unknown
from verify.model.options import OPTION_NAMES, Options, options_from
from verify.search.store.accepted import Accepted, accepted_from, read_accepted

_TABLE = "kernel-verify"
_KEYS = (*OPTION_NAMES, "accepted", "extensions")


@dataclass(frozen=True)
class Settings:
    options: Options = field(default_factory=Options)
    accepted: tuple[Accepted, ...] = ()


def _settings(tools: object, folder: Path) -> Settings:
    if not isinstance(tools, dict):
        return Settings()
    if "kernel_verify" in tools:
        raise UsageError(f"[tool.kernel_verify] is spelled [tool.{_TABLE}]")
    if not isinstance(table := tools.get(_TABLE, {}), dict):
        raise UsageError(f"[tool.{_TABLE}] must be a table")
    names = {key: "dtypes" if key == "dtype" else key.replace("-", "_") for key in table}
    for key, name in names.items():
        if name not in _KEYS:
            raise unknown(f"key in [tool.{_TABLE}]:", key, _KEYS)
    written, accepted = {names[key]: value for key, value in table.items()}, []
    written.pop("extensions", None)  # read when one of them is imported
    if isinstance(written.get("accept"), dict):
        accepted.append(accepted_from(written.pop("accept"), folder))
    if "accepted" in written:
        accepted.append(read_accepted(folder / str(written.pop("accepted"))))
    return Settings(options_from(**written), tuple(accepted))


def project_settings() -> Settings:
    """From the nearest pyproject.toml at or above the working folder."""
    folder = Path.cwd()
    path = next((path for parent in (folder, *folder.parents) if (path := parent / "pyproject.toml").is_file()), None)
    if path is None:
        return Settings()
    try:
        return _settings(tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool"), path.parent)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply") from None
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
