"""The cache of builds notices damage, and stays within its size."""

import os

import pytest

from verify.errors import UsageError
from verify.files import write_atomically
from verify.modes import cache
from verify.modes.triton import compiler


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_VERIFY_CACHE", str(tmp_path))

    def make(name, last_used=None):
        (folder := tmp_path / "builds" / name).mkdir(parents=True)
        (folder / "kernel.so").write_bytes(bytes(2**20))
        cache.seal(folder)
        os.utime(folder, last_used and (last_used, last_used))
        return folder

    return make


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "kernel.so").write_bytes(b"cut"),
        lambda folder: (folder / "kernel.so").write_bytes(b"x" * 2**20),
        lambda folder: (folder / "kernel.so").unlink(),
        lambda folder: (folder / "finished").write_text("{"),
    ],
    ids=["cut", "other bytes", "missing", "manifest"],
)
def test_a_damaged_entry_is_not_used(entry, damage):
    folder = entry("one")
    assert cache.is_whole(folder)
    damage(folder)
    assert not cache.is_whole(folder)


@pytest.mark.parametrize(
    ("megabytes", "kept"), [(9, [True] * 3), (2.5, [False, True, True]), (0, [False, False, True])]
)
def test_the_longest_unused_go_first_and_those_in_use_never(entry, monkeypatch, megabytes, kept):
    folders = [entry("oldest", 1000), entry("old", 2000), entry("in use")]
    monkeypatch.setenv("KERNEL_VERIFY_CACHE_GB", str(megabytes / 1024))
    cache.prune()
    assert [folder.exists() for folder in folders] == kept


def test_a_bad_size_is_named(entry, monkeypatch):
    monkeypatch.setenv("KERNEL_VERIFY_CACHE_GB", "ten")
    with pytest.raises(UsageError, match="KERNEL_VERIFY_CACHE_GB must be a number"):
        cache.prune()


def test_only_what_we_marked_is_pruned(entry, tmp_path, monkeypatch):
    built, failed, compiled = entry("built", 1000), tmp_path / "builds" / "failed", tmp_path / "triton" / ("a" * 40)
    cache.claim(failed)
    write_atomically(compiled, f"{compiler._heading('answer')}\nanswer")
    theirs = ["notes/thesis.txt", "data/images/train.bin", "jobs/first/finished", "triton/" + "b" * 40, "builds/x/y.so"]
    for name in theirs:
        write_atomically(tmp_path / name, '{"format": 2}')
    (tmp_path / "notes" / "link").symlink_to(entry("in use"))
    for path in {*tmp_path.glob("*/*")} - {tmp_path / "builds" / "in use"}:
        os.utime(path, (1000, 1000), follow_symlinks=False)
    monkeypatch.setenv("KERNEL_VERIFY_CACHE_GB", "0")
    cache.prune()
    assert not any(path.exists() for path in (built, failed, compiled))
    assert all((tmp_path / name).exists() for name in [*theirs, "notes/link/kernel.so"])
