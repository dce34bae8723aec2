"""Runs a command with the recorder in it, and makes a check file of each function that launched a kernel."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from verify.errors import UsageError
from verify.record import folder
from verify.record.arguments import NotUnderstood
from verify.record.calls import BUDGET_VARIABLE, FOLDER_VARIABLE, PACKAGES_VARIABLE, Call, Callee, Comparison, read_logs
from verify.record.drafts import Draft, draft_of, groups_of
from verify.record.source import source_of
from verify.record.variations import variations

_STARTUP = Path(__file__).parents[1] / "plugin/record/startup"
_MOST_FILES = 4  # for one function, each with a reference of its own
_REHEARSAL_SECONDS = 900  # it may have to build an extension


@dataclass
class Recording:
    status: int  # the command's
    calls: dict[Callee, list[Call]] = field(default_factory=lambda: defaultdict(list))
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    function: str
    path: Path | None = None
    draft: Draft | None = None  # None if nothing was written
    why_not: str = ""


def record(command: Sequence[str], packages: Sequence[str], budget: float) -> Recording:
    with tempfile.TemporaryDirectory(prefix="kernel-verify-record-") as logs:
        environment = os.environ | {
            FOLDER_VARIABLE: logs,
            PACKAGES_VARIABLE: " ".join(packages),
            BUDGET_VARIABLE: str(budget),
        }
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        environment["TORCHDYNAMO_DISABLE"] = "1"  # compiled code makes no calls that could be seen
        try:
            process = subprocess.Popen(command, env=environment)
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            process.wait()
        except KeyboardInterrupt:  # the way to end a training script
            try:
                process.wait(5)  # a terminal has told it too
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)
                process.wait()
        recording = Recording(process.returncode)
        for log in read_logs(Path(logs)):
            recording.left_out |= log.left_out
            for call in log.calls:
                recording.calls[call.callee].append(call)
    for callee in recording.calls:
        recording.left_out = {x: why for x, why in recording.left_out.items() if callee.where.name not in x.split(".")}
    return recording


def _serve(channel: Any) -> None:
    from verify.modes.exceptions import summary
    from verify.record.rehearsal import rehearse

    os.dup2(quiet := os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(quiet, 2)
    with contextlib.suppress(EOFError):
        while True:
            arguments = channel.recv()
            try:
                channel.send(rehearse(*arguments))
            except Exception as error:
                channel.send(summary(error))


class _Rehearser:
    """In a process of its own, since a kernel may crash or hang."""

    def __init__(self, scratch: Path) -> None:
        self.scratch, self.count = scratch, 0
        self.process: Any = None

    def close(self) -> None:
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None

    def __call__(self, draft: Draft) -> Any:
        """What the rehearsal found, or words for why there was none."""
        if self.process is None:
            self.channel, theirs = multiprocessing.Pipe()
            self.process = multiprocessing.get_context("spawn").Process(target=_serve, args=(theirs,))
            self.process.start()
            theirs.close()
        self.count += 1
        (path := self.scratch / f"draft_{self.count}.py").write_text(source_of(draft, self.scratch), encoding="utf-8")
        seen = {name: [size for size in series if size] for name, series in draft.axes.sizes.items()}
        self.channel.send((path, [(form.sizes, form.dtype) for form in draft.forms], seen))
        try:
            answer = self.channel.recv() if self.channel.poll(_REHEARSAL_SECONDS) else "it did not end"
        except EOFError:
            answer = "it ended the process"
        if isinstance(answer, str):
            self.close()
        return answer


def _settled(calls: Sequence[Call], comparison: Comparison | None, rehearse: _Rehearser) -> Draft:
    draft = draft_of(calls, comparison)
    found = rehearse(draft)
    if comparison and (why := found if isinstance(found, str) else found.reference_raised):
        draft = _settled(calls, None, rehearse)
        return replace(draft, notes=(*draft.notes, f"With {comparison.name} as its reference it did not run: {why}"))
    if isinstance(found, str):
        return replace(draft, notes=(*draft.notes, f"It could not be tried when it was recorded: {found}"))
    if found.declined:
        draft = _settled([call.without_gradients(found.declined) for call in calls], comparison, rehearse)
        return replace(draft, notes=(*draft.notes, f"It gives no gradient for {', '.join(sorted(found.declined))}."))
    forms = [form for at, form in enumerate(draft.forms) if at not in found.unusable]
    if not forms:
        raise NotUnderstood(f"with drawn values in the place of the recorded ones it raised {found.unusable[0]}")
    notes = dict.fromkeys(f"A call is left out that raised {why}" for why in found.unusable.values())
    return replace(
        draft,
        forms=forms,
        ranges=draft.ranges | found.ranges,
        notes=(*draft.notes, *notes),
        mutates=tuple(sorted(found.meant)),
        overwrites=tuple(sorted(found.changed - found.meant)),
        uses_tf32=found.uses_tf32,
    )


def _is_taken(varied: Sequence[Call], settled: Draft, rehearse: _Rehearser) -> bool:
    """By kernel and reference alike, and with no further argument written."""
    try:
        found = rehearse(draft_of(varied, settled.comparison))
    except NotUnderstood:
        return False
    if isinstance(found, str) or found.reference_raised or found.unusable or found.declined:
        return False
    return bool(found.changed <= {*settled.mutates, *settled.overwrites})


def _with_variations(draft: Draft, rehearse: _Rehearser) -> Draft:
    tried = variations(draft.calls, draft.comparison) if draft.comparison else {}
    if not (taken := {words: calls for words, calls in tried.items() if _is_taken(calls, draft, rehearse)}):
        return draft
    wider = _settled([*draft.calls, *itertools.chain(*taken.values())], draft.comparison, rehearse)
    if wider.comparison is None:
        return draft
    note = f"No test makes these calls, which its reference takes too: {'; '.join(taken)}."
    return replace(wider, notes=tuple(dict.fromkeys((*draft.notes, *wider.notes, note))))


def write_files(recording: Recording, out: Path) -> Iterator[Result]:
    taken: set[Path] = set()
    roots = {callee.where.root for callee in recording.calls} - {""}
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(_Rehearser(Path(scratch).resolve())) as rehearse:
        for callee in sorted(recording.calls, key=lambda callee: callee.where.dotted):
            where, groups = callee.where, groups_of(recording.calls[callee])
            if len(groups) > _MOST_FILES:  # the rest are checked against themselves
                groups[_MOST_FILES - 1 :] = [(None, [call for _, calls in groups[_MOST_FILES - 1 :] for call in calls])]
            for at, (comparison, calls) in enumerate(groups):
                taken.add(path := folder.name_for(where, f"_{at + 1}" if at else "", out, taken, roots))
                if not folder.is_ours_to_write(path):
                    yield Result(where.dotted, path, why_not="you have edited it")
                    continue
                try:
                    draft = _with_variations(_settled(calls, comparison, rehearse), rehearse)
                except NotUnderstood as error:
                    yield Result(where.dotted, why_not=str(error))
                    continue
                folder.write(path, source_of(draft, out.resolve()))
                yield Result(where.dotted, path, draft)
