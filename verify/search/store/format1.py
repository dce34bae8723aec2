"""Migrates saved cases and corpora from format 1."""

from typing import Any

from verify.files import validated
from verify.model.symptoms import Symptom

_PLAN_FIELDS = {
    "stream": "streams",
    "configs": "other_configs",
    "whole": "unbudgeted",
    "glance": "values_only",
    "huge": "rough",
    "tf32": "forgive_tf32",
}
# Format 1 held a failure's key as a phrase. Those that are no symptom's value start in one of these ways.
_SYMPTOMS = {
    "overwritten by": Symptom.OVERWRITTEN,
    "gradient bias": Symptom.BIAS,
    "refusal": Symptom.REFUSED,
    "status": Symptom.PROCESS_ENDED,
    "failed assert": Symptom.DEVICE_ASSERT,
    "an assertion failed": Symptom.DEVICE_ASSERT,
    "endless wait": Symptom.ENDLESS_LOOP,
    "does not compile": Symptom.COMPILE_ERROR,
    "compile error": Symptom.COMPILE_ERROR,
    "load": Symptom.FAILED_LOAD,
    "an illegal address": Symptom.ILLEGAL_ADDRESS,
    "a misaligned address": Symptom.MISALIGNED,
    "an illegal instruction": Symptom.ILLEGAL_INSTRUCTION,
    "the kernel trapped": Symptom.TRAP,
    "the launch failed: too many": Symptom.OUT_OF_RESOURCES,
    "the launch failed": Symptom.FAILED_LAUNCH,
    "OutOfResources": Symptom.OUT_OF_RESOURCES,
}


def recipe(old: dict[str, Any]) -> dict[str, Any]:
    new = dict(old)
    new["plan"] = {_PLAN_FIELDS.get(probe, probe): True for probe in validated(new.pop("probes", []), list[str])}
    new["plan"]["graph"] = new["plan"].get("streams", False)
    new["after"] = [recipe(earlier) for earlier in validated(new.get("after", []), list[dict[str, Any]])]
    return new


def _symptom(kind: str, check: str) -> Symptom:
    if kind.startswith(("result: ", "gradient: ")):
        if check == "random":
            return Symptom.NEITHER_VALUE if kind.startswith("result") else Symptom.ANOTHER_MASK
        kind = kind.partition(": ")[2]
    if kind == "device" and check == "streams":
        return Symptom.WRONG_ON_A_SECOND_DEVICE
    if kind in list(Symptom):
        return Symptom(kind)
    raised = Symptom.AUTOGRAD_RAISED if check == "gradients" else Symptom.RAISED  # the phrase was its type and line
    return next((symptom for start, symptom in _SYMPTOMS.items() if kind.startswith(start)), raised)


def saved_case(old: dict[str, Any]) -> dict[str, Any]:
    new = dict(old)
    found = validated(old.get("found", {}), dict[str, str])
    kind = found.pop("kind", "")
    backward = kind.startswith(("gradient", "overwritten by the backward"))
    new["found"] = {**found, "symptom": _symptom(kind, found.get("check", "")), "backward": backward}
    return new
