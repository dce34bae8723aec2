"""A run's results, on disk from the moment each is known. They take no memory, and a killed run goes on from them."""

import contextlib
import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from verify.errors import UsageError
from verify.files import findings_dir, read_json, write_atomically
from verify.report.model import SubjectReport
from verify.report.report import subject_from_json, subject_to_json

FORMAT = 1


@dataclass(frozen=True)
class Identity:
    name: str  # the same for every run over the same targets
    fingerprint: str  # of all that a result depends on


def _warn(why: Exception) -> None:
    print(f"kernel-verify: this run goes on, but cannot be resumed in full: {why}", file=sys.stderr)


@dataclass(frozen=True)
class Journal(Sequence[SubjectReport]):
    """The reports of all targets, in their order. Those that the disk will not take stay in memory."""

    folder: Path
    length: int
    seed: int
    _unwritten: dict[int, SubjectReport] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, key: int | slice) -> Any:
        chosen = range(self.length)[key]
        return self._read(chosen) if isinstance(chosen, int) else [self._read(index) for index in chosen]

    def _read(self, index: int) -> SubjectReport:
        if index in self._unwritten:
            return self._unwritten[index]
        return subject_from_json(read_json(self.folder / f"{index}.json")["subject"])

    def write(self, index: int, subject: SubjectReport) -> None:
        content = json.dumps({"format": FORMAT, "subject": subject_to_json(subject)})
        try:
            write_atomically(self.folder / f"{index}.json", content)
        except UsageError as error:
            if not self._unwritten:
                _warn(error)
            self._unwritten[index] = subject

    def reusable(self, index: int) -> SubjectReport | None:
        """An error is tried again, as it may have been the machine's, and so is a file that cannot be read."""
        try:
            subject = self._read(index)
        except (UsageError, KeyError, TypeError, AttributeError):
            return None
        kept = all(Path(finding.reproducer).exists() for finding in subject.findings)
        return subject if kept and subject.complete and subject.verdict != "error" else None


def _claim(folder: Path, stack: contextlib.ExitStack) -> None:
    """The lock is on the folder itself, so that a kill leaves nothing to clear away."""
    folder.mkdir(parents=True, exist_ok=True)
    stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _seed_of(folder: Path, fingerprint: str, seed: int) -> int:
    """The seed of the run that is being resumed. If there is none, the folder is emptied for a run with `seed`."""
    heading = {"format": FORMAT, "fingerprint": fingerprint}
    with contextlib.suppress(UsageError, KeyError, TypeError, ValueError):
        stored = read_json(folder / "run.json")
        if {key: stored[key] for key in heading} == heading:
            return int(stored["seed"])
    (folder / "run.json").unlink(missing_ok=True)  # first, so that a kill cannot leave it over part of the results
    for path in folder.iterdir():
        path.unlink()
    write_atomically(folder / "run.json", json.dumps({**heading, "seed": seed}))
    return seed


def _resumable(identity: Identity, count: int, seed: int, stack: contextlib.ExitStack) -> Journal | None:
    """None if the same run is going on beside this one, or if the findings folder cannot be written."""
    folder = findings_dir() / "runs" / identity.name
    try:
        _claim(folder, stack)
        return Journal(folder, count, _seed_of(folder, identity.fingerprint, seed))
    except BlockingIOError:
        return None
    except (OSError, UsageError) as error:
        _warn(error)
        return None


@contextlib.contextmanager
def open_journal(identity: Identity | None, count: int, seed: int) -> Iterator[Journal]:
    """Removed when the block ends well. A run that cannot be resumed leaves nothing in any case."""
    with contextlib.ExitStack() as stack:
        journal = _resumable(identity, count, seed, stack) if identity else None
        if journal is None:
            yield Journal(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kernel-verify-"))), count, seed)
            return
        yield journal
        with contextlib.suppress(OSError):
            (journal.folder / "run.json").unlink(missing_ok=True)
            shutil.rmtree(journal.folder)
            journal.folder.parent.rmdir()
