"""What release 0.1.0 stored still opens. It wrote the files in format1/, for a project in the folder /project."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

import verify
from verify.cli import main
from verify.inputs.building import upstream_gradient
from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.model.dtypes import FLOATS
from verify.model.plan import Extra, Fit, Plan
from verify.model.symptoms import Symptom
from verify.model.target import Target
from verify.search.store.cases import saved_experiments, saved_from_json
from verify.search.store.corpus import corpus_from_json, read_corpus

SAMPLES = Path(__file__).with_name("format1")
FAULTS = {"strided": "values", "unwritten": "memory", "cached": "state", "wrong_pick": "values"}


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def mend(project):
    (project / "ops.py").write_text((project / "ops.py").read_text().replace("FAULTY = True", "FAULTY = False"))


@pytest.mark.parametrize(("name", "check"), FAULTS.items())
def test_a_saved_case_fails_until_the_kernel_is_mended(project, capsys, name, check):
    (path,) = project.glob(f"{name}-*.json")
    assert main(["replay", str(path), "--json", str(project / "now.json")]) == 1
    (finding,) = json.loads((project / "now.json").read_text())["subjects"][0]["findings"]
    assert (finding["check"], finding["cause"]) == (check, json.loads(path.read_text())["found"]["cause"])
    mend(project)
    assert main(["replay", str(path)]) == 0


@pytest.mark.parametrize("name", ["strided", "wrong_pick"])
def test_a_reproducer_runs(project, name):
    (script,) = project.glob(f"{name}-*.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (run.returncode, "should be" in run.stdout + run.stderr) == (1, True)


def test_saved_cases_and_corpora_are_found_by_their_old_names(monkeypatch):
    monkeypatch.setenv("KERNEL_VERIFY_DIR", str(SAMPLES))
    (saved,) = saved_experiments(Target("any", path="/project/ops.py", attribute="strided"))
    assert saved.case.sizes == {"m": 2, "n": 2}
    corpus = read_corpus(Target("any", path="/project/ops.py", attribute="reference"))
    assert len(corpus) == len(sample("corpus/reference-e2226a.json")["cases"]) > 0


def test_a_case_builds_the_same_tensors():
    bounded, labels = verify.tensor("n", low=-1, high=3), verify.indices("m", below="n", also=[-100])
    whole = verify.tensor("m", dtype="int16"), verify.tensor("n", dtype="bool")
    inputs, digests = describe([form("m n", bounded, labels, *whole)], FLOATS), []
    for experiment in corpus_from_json(sample("regimes.json")):
        case = inputs.signature.resolve(experiment.case)
        values = inputs.values(case)
        tensors = [*values.values(), upstream_gradient(case, 0, values["arg0"])[0]]
        layouts = [(each.strides, each.offset) for each in map(inputs.geometry, case.args)]
        text = repr([(x.dtype, x.tolist()) for x in tensors] + layouts)
        digests.append(hashlib.sha256(text.encode()).hexdigest()[:12])
    assert digests == sample("regimes.json")["digests"]


@pytest.mark.parametrize(
    ("check", "kind", "symptom", "backward"),
    [
        ("gradients", "gradient: NaN", Symptom.NAN, True),
        ("crash", "KeyError (ops.py:3)", Symptom.RAISED, False),
        ("mutation", "overwritten by the backward pass", Symptom.OVERWRITTEN, True),
        ("memory", "an illegal address: the kernel reads or writes out of bounds", Symptom.ILLEGAL_ADDRESS, False),
        ("streams", "device", Symptom.WRONG_ON_A_SECOND_DEVICE, False),
    ],
)
def test_probes_become_a_plan_and_kinds_symptoms(check, kind, symptom, backward):
    old = {**sample("strided-values-e03c10bac5.json"), "probes": ["huge", "stream", "repeat"]}
    saved = saved_from_json({**old, "found": {"check": check, "kind": kind, "cause": ""}})
    assert (saved.found.symptom, saved.found.backward) == (symptom, backward)
    assert saved.experiment.plan == Plan(frozenset({Extra.REPEAT, Extra.STREAMS, Extra.GRAPH}), Fit.LARGE)
