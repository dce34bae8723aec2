"""Defaults from `[tool.kernel-verify]` in pyproject.toml."""

import tomllib
from pathlib import Path

from verify.errors import UsageError
from verify.runner.target import Options, options_from


def project_options() -> Options:
    """From the nearest pyproject.toml at or above the working folder."""
    folder = Path.cwd()
    path = next((path for parent in (folder, *folder.parents) if (path := parent / "pyproject.toml").is_file()), None)
    if path is None:
        return Options()
    try:
        tool = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
        table = tool.get("kernel-verify", {}) if isinstance(tool, dict) else {}
        if not isinstance(table, dict):
            raise UsageError("[tool.kernel-verify] must be a table")
        return options_from(
            **{{"dtype": "dtypes"}.get(key, key.replace("-", "_")): value for key, value in table.items()}
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None
