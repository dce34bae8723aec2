"""Writes the saved case and the reproducer of a fault."""

import json
import re
from pathlib import Path

from verify.checks.outcome import Claim
from verify.errors import UsageError
from verify.files import write_atomically
from verify.report.reproducer import MARK, replaying_script, standalone_script
from verify.report.text import input_lines
from verify.runner.supervisor import Runner, Worker
from verify.runner.target import Description, Target
from verify.search.results import Finding, Found
from verify.search.store import Saved, saved_to_json, stem_of

_SCRIPT_SECONDS = 30.0


def _fails_for_the_same_reason(ending: str, found: Found, claim: Claim) -> bool:
    if claim.about not in ("runs", "differentiates"):
        return MARK in ending
    gist = re.sub(r"\W+", " ", ending.partition("\n")[0]).split()
    said = re.sub(r"\W+", " ", found.failure.message).split()
    return bool(gist) and (set(gist[:6]) <= set(said) or "CUDA" in gist)


def _write_standalone(script: Path, heading: str, found: Found, worker: Worker, description: Description) -> bool:
    """Kept only if it is seen to fail: Triton's own interpreter and torch's own allocator hide some faults."""
    case, claim, origin, signature = found.case, found.failure.claim, description.origin, description.signature
    if not (case and claim and origin and signature) or found.shows or case.after or "huge" in case.probes:
        return False
    on_gpu = description.mode == "gpu"
    # That interpreter gets bfloat16 wrong, so a mended kernel would fail there as well.
    if (not on_gpu and "bfloat16" in {arg.dtype for arg in case.tensors}) or "far" in case.layouts:
        return False
    exhibit = worker.exhibit(case, backward=claim.about in ("gradient", "differentiates"))
    if exhibit is None:
        return False
    if exhibit.stored:
        write_atomically(script.with_suffix(".pt"), exhibit.stored)
    write_atomically(
        script, standalone_script(heading, origin, signature.calls[case.form].slots, case, claim, exhibit, on_gpu)
    )
    if _fails_for_the_same_reason(worker.run_script(str(script.resolve()), _SCRIPT_SECONDS), found, claim):
        return True
    script.with_suffix(".pt").unlink(missing_ok=True)
    return False


def finding_of(found: Found, saved: Saved, reproducer: str = "") -> Finding:
    failure = found.failure
    return Finding(
        failure.check,
        failure.message,
        found.cause,
        saved_to_json(saved),
        reproducer,
        input_lines(found.case) if found.case else (),
        found.after_cases,
        round(found.seconds, 2),
        found.shows,
        found.at_stated_shape,
        failure.error_map,
    )


def record(found: Found, target: Target, runner: Runner, description: Description, notes: list[str]) -> Finding:
    """A folder that cannot be written loses no finding: it is said in `notes`."""
    saved = Saved(target, description.options, found.case, found.failure.check, found.failure.kind, found.cause)
    stem, data = stem_of(saved), saved_to_json(saved)
    script, heading = stem.with_suffix(".py"), f"{target.name}: {found.failure.message}\ncause: {found.cause}"
    try:
        write_atomically(stem.with_suffix(".json"), json.dumps(data, indent=1) + "\n")
        if not (isinstance(runner, Worker) and _write_standalone(script, heading, found, runner, description)):
            write_atomically(script, replaying_script(heading, data))
    except UsageError as error:
        notes.append(f"no reproducer: {error}")
        return finding_of(found, saved)
    return finding_of(found, saved, str(script))
