"""Carries a job to a machine that may share no disk with the caller, and its saved cases and reproducers back."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

from verify.batch.jobs import Job, carry_out
from verify.errors import UsageError
from verify.files import cache_dir, findings_dir, write_atomically
from verify.model.target import Target
from verify.modes import cache
from verify.report.model import SubjectReport
from verify.report.report import subject_from_json, subject_to_json
from verify.search.store.cases import identity, saved_paths
from verify.search.store.corpus import corpus_path

_MOST_BYTES = 2**28
Files = Mapping[str, bytes]
_roots: dict[str, str] = {}  # by digest: a process serves many jobs of one run


@dataclass(frozen=True)
class Bundle:
    files: Files  # by absolute path
    digest: str


def bundle_of(paths: Iterable[Path]) -> Bundle:
    files, digest, size = {}, hashlib.sha256(), 0
    for path in paths:
        if (size := size + path.stat().st_size) > _MOST_BYTES:
            limit = f"more than {_MOST_BYTES >> 20} MB to send"
            raise UsageError(f"the targets' folders hold {limit}, {path} among it: move large data out of them")
        files[str(path)] = path.read_bytes()
        digest.update(ascii((str(path), hashlib.sha256(files[str(path)]).digest())).encode())
    return Bundle(files, digest.hexdigest()[:20])


def saved_files(target: Target) -> Files:
    """The target's saved cases and its corpus, by their place in the findings folder."""
    paths = [*saved_paths(target), corpus_path(target)]
    return {str(path.relative_to(findings_dir())): path.read_bytes() for path in paths if path.exists()}


def _holds(path: Path, content: bytes) -> bool:
    return os.access(path, os.R_OK) and path.is_file() and path.read_bytes() == content


def _unpacked(bundle: Bundle) -> str:
    """What to put before the caller's paths: nothing on a machine that has the same files in the same place."""
    if all(_holds(Path(path), content) for path, content in bundle.files.items()):
        return ""
    root = str(cache_dir().resolve() / "shipped" / bundle.digest)
    cache.claim(Path(root))
    for path, content in bundle.files.items():
        if not _holds(Path(root + path), content):
            write_atomically(Path(root + path), content)
    return root


def carry_out_elsewhere(job: Job, bundle: Bundle, saved: Files, findings: str) -> tuple[SubjectReport, Files]:
    """The report, and the files for the caller's `findings` folder, as if the job had run there."""
    if bundle.digest not in _roots:
        _roots[bundle.digest] = _unpacked(bundle)
    root, target = _roots[bundle.digest], job.target
    moved = replace(
        target,
        path=target.path and root + target.path,
        reference=root + target.reference if os.path.isabs(target.reference) else target.reference,
    )
    with tempfile.TemporaryDirectory(prefix="kernel-verify-") as scratch:
        for name, content in saved.items():
            write_atomically(Path(scratch, name.replace(identity(target), identity(moved))), content)
        with mock.patch.dict(os.environ, KERNEL_VERIFY_DIR=scratch):
            subject = carry_out(replace(job, target=moved), lambda progress: None, {})

        def at_home(text: str) -> str:
            text = text.replace(scratch, json.dumps(findings)[1:-1]).replace(root, "")
            return text.replace(f"-{identity(moved)}", f"-{identity(target)}")

        made = {}
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            content = path.read_bytes()
            if path.suffix != ".pt":
                content = content.replace(os.fsencode(root), b"")
            made[at_home(str(path.relative_to(scratch)))] = content
    return subject_from_json(json.loads(at_home(json.dumps(subject_to_json(subject))))), made


def bring_back(subject: SubjectReport, made: Files) -> SubjectReport:
    """A folder that cannot be written loses no finding."""
    try:
        for name, content in made.items():
            write_atomically(findings_dir() / name, content)
    except UsageError as error:
        findings = tuple(replace(finding, reproducer="") for finding in subject.findings)
        return replace(subject, findings=findings, notes=(*subject.notes, f"no reproducer: {error}"))
    return subject
