"""What a request holds, and its grade. A submission carries its files, so any machine can grade it."""

import json
import random
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import msgspec

from verify.batch.jobs import Job, carry_out
from verify.errors import UsageError
from verify.files import findings_in, write_atomically
from verify.model.options import Options
from verify.modes.cache import prune_now_and_then
from verify.problem.targets import target_at
from verify.report.grade import grade_of
from verify.report.model import SubjectReport
from verify.report.report import subject_to_json

MOST_FILES = 256
_LONGEST_PATH = 200  # bytes
Sources = Mapping[str, str]  # by relative path, the main file first


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    solution: str | dict[str, str]
    problem: str | dict[str, str] = ""
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**31)] | None = None


@dataclass(frozen=True)
class Submission:
    solution: Sources
    problem: Sources  # empty if the solution's files hold it
    seed: int | None


def _sources(field: str, given: str | dict[str, str]) -> Sources:
    if isinstance(given, str):
        return {f"{field}.json" if given.lstrip().startswith("{") else f"{field}.py": given} if given else {}
    if len(given) > MOST_FILES:
        raise UsageError(f"`{field}` has {len(given):,} files, and the limit is {MOST_FILES}")
    for name in given:
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name or len(name.encode()) > _LONGEST_PATH:
            raise UsageError(f"`{field}` names {name[:_LONGEST_PATH]!r}, which is no plain relative path")
        if any(str(parent) in given for parent in PurePosixPath(name).parents):
            raise UsageError(f"`{field}` names {name!r}, which lies under another of its files")
    return given


def submission_of(body: bytes) -> Submission:
    """Raises UsageError."""
    try:
        given = msgspec.json.decode(body, type=_Body)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise UsageError(f'the body must be JSON, as in {{"solution": SOURCE, "problem": SOURCE}}: {error}') from None
    solution, problem = _sources("solution", given.solution), _sources("problem", given.problem)
    if not solution:
        raise UsageError("`solution` is empty")
    return Submission(solution, problem, given.seed)


def _written(sources: Sources, folder: Path) -> Path:
    for name, text in sources.items():
        write_atomically(folder / name, text)
    return folder / next(iter(sources))


def _reference_in(problem: Sources, folder: Path) -> str:
    """A Python file, or the folder of a definition."""
    if not problem:
        return ""
    main = _written(problem, folder)
    return str(main if main.suffix == ".py" else folder)


def no_grade(submission: Submission, why: str) -> dict[str, Any]:
    name = next(iter(submission.solution))
    return subject_to_json(grade_of(SubjectReport(name, "error", error=why, seed=submission.seed or 0)))


def _seeded(options: Options, asked: int | None) -> Options:
    seeds = asked, options.seed, (options.defaults or options).seed, random.SystemRandom().randrange(10_000)
    return replace(options, seed=next(seed for seed in seeds if seed is not None))


def graded(submission: Submission, options: Options, environment: Mapping[str, str]) -> dict[str, Any]:
    """The grade as JSON. It leaves no file behind, and names none of this machine's."""
    with tempfile.TemporaryDirectory(prefix="kernel-verify-", ignore_cleanup_errors=True) as scratch:
        root = Path(scratch).resolve() / "request"
        try:
            main, reference = (
                _written(submission.solution, root / "solution"),
                _reference_in(submission.problem, root / "problem"),
            )
            target = target_at(next(iter(submission.solution)), main, "", reference)
        except UsageError as error:
            return no_grade(submission, str(error).replace(f"{root}/", ""))
        job = Job(0, target, _seeded(options, submission.seed), is_a_grade=True)
        with findings_in(root / "findings"):
            grade = grade_of(carry_out(job, lambda progress: None, environment))
    prune_now_and_then()
    grade = replace(grade, findings=tuple(replace(finding, reproducer="") for finding in grade.findings))
    return json.loads(json.dumps(subject_to_json(grade)).replace(json.dumps(f"{root}/")[1:-1], ""))
