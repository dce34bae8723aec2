"""Writes the saved case and the reproducer of a fault."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from verify.errors import UsageError
from verify.files import write_atomically
from verify.model.failure import Failure
from verify.model.fault import Fault
from verify.model.layouts import Layout
from verify.model.plan import Fit
from verify.model.remarks import Reason, Remark, remark
from verify.model.spelled_out import ScriptError
from verify.model.symptoms import Check, Symptom
from verify.model.target import Target
from verify.problem.loaded import Loaded
from verify.report.findings import finding_of, message_of, saved_case_of
from verify.report.model import Finding
from verify.report.reproducer import replaying_script, standalone_script
from verify.search.ids import accepted_by, ids_of
from verify.search.labels import leading_failure
from verify.search.store.cases import saved_to_json, stem_of
from verify.workers.runner import OutOfTime
from verify.workers.supervisor import Worker

_SCRIPT_SECONDS = 30.0
_TESTED = (Symptom.WRONG, Symptom.NAN, Symptom.INFINITE, Symptom.FINITE, Symptom.SHAPE, Symptom.DTYPE)
_RAISED = (Symptom.RAISED, Symptom.AUTOGRAD_RAISED, Symptom.REFUSED)


def _is_tested(failure: Failure) -> bool:
    """Whether a script can test for it with torch alone."""
    return failure.symptom in _TESTED or (failure.symptom is Symptom.OVERWRITTEN and not failure.backward)


def _stops_a_script(failure: Failure, on_gpu: bool) -> bool:
    on_the_device = failure.from_the_driver or (on_gpu and failure.check is Check.LAUNCH)
    return on_the_device or failure.symptom in (*_RAISED, Symptom.PROCESS_ENDED)


def _is_the_same(error: ScriptError, failure: Failure) -> bool:
    if _is_tested(failure):
        return error.in_the_script and error.error_type == AssertionError.__name__
    if failure.symptom in _RAISED:
        return (error.error_type, error.where) == (failure.error_type, failure.where)
    return not error.error_type if failure.symptom is Symptom.PROCESS_ENDED else error.from_the_driver


def _write_standalone(script: Path, heading: str, fault: Fault, worker: Worker, loaded: Loaded) -> bool:
    """Kept only if it is seen to fail: Triton's own interpreter and torch's own allocator hide some faults."""
    experiment, failure, on_gpu = fault.experiment, leading_failure(fault), loaded.mode == "gpu"
    if not (
        experiment and loaded.origin and loaded.signature and (_is_tested(failure) or _stops_a_script(failure, on_gpu))
    ):
        return False
    case, plan = experiment.case, experiment.plan
    if worker.is_sandboxed:  # the script would run the code outside it
        return False
    if not fault.refined or plan.fit is Fit.DRY or failure.swallowed or (not on_gpu and loaded.has_cuda):
        return False
    if fault.shows or failure.by_chance or case.after or plan.is_large or plan.emulated or Layout.FAR in case.layouts:
        return False
    # That interpreter gets bfloat16 wrong, so a mended kernel would fail there as well.
    if not on_gpu and any(arg.dtype == "bfloat16" for arg in case.tensors):
        return False
    if (inputs := worker.spell_out(experiment, failure.backward)) is None:
        return False
    if inputs.stored:
        write_atomically(script.with_suffix(".pt"), inputs.stored)
    slots = loaded.signature.slots(case)
    write_atomically(script, standalone_script(heading, loaded.origin, slots, case, failure, inputs, on_gpu))
    error = worker.run_script(str(script.resolve()), _SCRIPT_SECONDS)
    if error is not None and _is_the_same(error, failure):
        return True
    script.with_suffix(".pt").unlink(missing_ok=True)
    return False


@dataclass
class Reproducers:
    """A folder that cannot be written loses no finding: it is said in `notes`."""

    target: Target
    loaded: Loaded
    notes: list[Remark] = field(default_factory=list)
    _written: set[Path] = field(default_factory=set)  # by this search, where there was nothing before

    def _record(self, fault: Fault, finding_id: str, worker: Worker | None) -> Finding:
        saved = saved_case_of(fault, finding_id, self.target, self.loaded)
        stem, data = stem_of(saved), saved_to_json(saved)
        script, heading = (
            stem.with_suffix(".py"),
            f"{self.target.name}: {message_of(fault)}\ncause: {saved.found.cause}",
        )
        if not script.exists():
            self._written.add(script)
        try:
            write_atomically(stem.with_suffix(".json"), json.dumps(data, indent=1) + "\n")
            is_standalone = False
            with contextlib.suppress(OutOfTime):
                is_standalone = worker is not None and _write_standalone(script, heading, fault, worker, self.loaded)
            if not is_standalone:
                write_atomically(script, replaying_script(heading, data))
        except UsageError as error:
            self.notes.append(remark(Reason.NO_REPRODUCER, str(error)))
            return finding_of(fault, saved, self.loaded.signature)
        return finding_of(fault, saved, self.loaded.signature, str(script))

    def record(self, faults: Sequence[Fault], worker: Worker | None = None) -> list[Finding]:
        """The files of what these faults replace are deleted. With a `worker`, a script may need only torch."""
        covering = accepted_by(faults, self.loaded.options.accept, self.loaded.mode)
        findings = [
            replace(self._record(fault, finding_id, None if listed else worker), accepted=listed is not None)
            for fault, finding_id, listed in zip(faults, ids_of(faults), covering, strict=True)
        ]
        for script in self._written - {Path(finding.reproducer) for finding in findings}:
            with contextlib.suppress(OSError):
                script.unlink()
                script.with_suffix(".json").unlink()
        return findings
