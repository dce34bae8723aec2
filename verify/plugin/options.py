"""The plugin's command line, and the names under which a test's report carries its news."""

from pathlib import Path

import pytest

from verify.model.cards import CARDS
from verify.model.dtypes import dtype_name
from verify.model.reach import Reach

PROFILES = {"quick": 50, "default": 200, "thorough": 2000}  # cases a check
NOT_CHECKED, FOUND = "kernel-verify not checked", "kernel-verify found"


def add_to(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernel-verify").addoption
    add(
        "--verify-profile",
        choices=PROFILES,
        help="cases a check: " + ", ".join(f"{k} {v}" for k, v in PROFILES.items()),
    )
    add("--verify-kernels", action="store_true", help="check every launch of the tests as they are; needs no GPU")
    budget = "with --verify-kernels and no GPU, skip a test that takes more work than this (default: 20)"
    add("--verify-budget", type=float, default=20.0, metavar="SECONDS", help=budget)
    add("--verify-arch", choices=CARDS, help="emulate this card, even where there is a GPU")
    add("--verify-backend", action="append", metavar="NAME", help="run only this backend's tests: cuda or triton")
    add("--verify-dtype", action="append", metavar="DTYPE", help="check only this dtype")
    add("--verify-seed", type=int, metavar="N", help="the seed of every check (default: 0)")
    add("--verify-fail-on", choices=list(map(str, Reach)), help="search and fail only this far out (default: edge)")
    add("--verify-accept", action="append", metavar="ID", help="a finding that is listed, and no failure")
    add("--verify-accepted", action="append", metavar="FILE", help="read accepted findings by target from it")
    add("--verify-save-accepted", metavar="FILE", help="write every present finding there, as TOML")
    add(
        "--verify-allow-smaller",
        action="store_true",
        help="smaller inputs may stand in for stated ones that do not fit",
    )
    add("--verify-allow-torch", action="store_true", help="a solution may pass though it launches no kernel of its own")


def chosen(config: pytest.Config, option: str) -> list[str]:
    return [word.strip() for words in config.getoption(option) or () for word in words.split(",")]


def dtypes(config: pytest.Config) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(dtype_name, chosen(config, "verify_dtype"))))


def accepted_files(config: pytest.Config) -> tuple[Path, ...]:
    return tuple(config.invocation_params.dir / path for path in config.getoption("verify_accepted") or ())
