"""What release 0.2.0 stored still opens. It wrote the files in format2/, for a project in the folder /tmp/project."""

import hashlib
import json
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import verify
from verify.cli import main
from verify.inputs.building import upstream_gradient
from verify.inputs.describe import describe
from verify.inputs.forms import form
from verify.inputs.layouts import geometry
from verify.model.target import Target
from verify.search.store.cases import read_saved, saved_experiments, saved_from_json, saved_to_json
from verify.search.store.corpus import corpus_from_json, read_corpus

SAMPLES, PROJECT = Path(__file__).with_name("format2"), "/tmp/project"
# Each kernel's one fault. That release gave two of them a second id, which the accepted file holds too.
IDS = {
    "tail": "memory:tail",
    "strides": "values:strides:x",
    "large": "values:large",
    "general": "values:general",
    "special_values": "special-values:nan:x",
    "gradients": "gradients:general",
}


def sample(name):
    return json.loads((SAMPLES / name).read_text())


@pytest.mark.parametrize("name", [*IDS, "wrong_pick"])
def test_a_saved_case_fails_until_the_kernel_is_mended(project, name):
    (path,) = project.glob(f"{name}-*.json")
    assert main(["replay", str(path), "--json", str(project / "now.json")]) == 1
    (finding,) = json.loads((project / "now.json").read_text())["subjects"][0]["findings"]
    assert finding["id"] == json.loads(path.read_text())["found"]["id"]
    (project / "ops.py").write_text((project / "ops.py").read_text().replace("FAULTY = True", "FAULTY = False"))
    assert main(["replay", str(path)]) == 0


@pytest.mark.parametrize(("name", "words"), [("strides", "should be 0.378106"), ("tail", "63 elements past the end")])
def test_a_reproducer_runs(project, name, words):
    (script,) = project.glob(f"{name}-*.py")
    run = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert (run.returncode, words in run.stdout + run.stderr) == (1, True)


def test_saved_cases_and_corpora_are_found_by_their_old_names(monkeypatch):
    monkeypatch.setenv("KERNEL_VERIFY_DIR", str(SAMPLES))
    (saved,) = saved_experiments(Target("any", path=f"{PROJECT}/ops.py", attribute="large"))
    assert saved.case.sizes == {"m": 1, "n": 1025}
    corpus = read_corpus(Target("any", path=f"{PROJECT}/ops.py", attribute="reference"))
    assert len(corpus) == len(sample("corpus/reference-d2b904.json")["cases"]) > 0


def test_a_case_builds_the_same_tensors():
    bounded = verify.tensor("n", low=-1, high=3), verify.tensor("n", low=0.5)
    typed = [verify.tensor(shape, dtype=x) for shape, x in (("m", "int16"), ("n", "bool"), ("m n", "float8_e4m3fn"))]
    whole = verify.indices("m", below="p", low=1, also=[0]), verify.indices("m", below="p", unique=True)
    written = form("m n", *bounded, *typed, *whole, verify.offsets("m+1", total="p"))
    inputs = describe([written], ["float32", "float16"], given={"arg0": torch.linspace(-1, 2, 12).view(3, 4)})
    example = inputs.signature.resolve(inputs.signature.blank().with_sizes({"m": 3, "n": 4, "p": 9}))
    signature, digests = replace(inputs.signature, example=example), []
    for experiment in corpus_from_json(sample("regimes.json")):
        case = signature.resolve(experiment.case)
        values = inputs.values(case)
        tensors = [*values.values(), upstream_gradient(case, 0, values["arg0"])[0]]
        layouts = [(each.strides, each.offset) for each in map(inputs.geometry, case.args)]
        text = repr([(x.dtype, x.tolist()) for x in tensors] + layouts)
        digests.append(hashlib.sha256(text.encode()).hexdigest()[:12])
    assert digests == sample("regimes.json")["digests"]


def test_a_far_view_of_two_rows_stays_contiguous():
    old = sample("strides-values-a7987276bb.json")
    old = {**old, "args": [{**old["args"][0], "layout": "far"}], "upstream": ["far"]}
    for number, strides in ((2, (2, 1)), (3, (2**31, 1))):
        case = saved_from_json({**old, "format": number}).experiment.case
        assert geometry((2, 2), case.args[0].layout).strides == strides
        assert upstream_gradient(case, 0, torch.empty(2, 2))[1].strides == strides


def test_a_case_that_is_saved_again_keeps_its_values():
    old = read_saved(next(SAMPLES.glob("strides-*.json")))
    again = saved_to_json(old)
    assert (again["format"], saved_from_json(again).experiment) == (3, old.experiment)


@pytest.mark.parametrize(("name", "accepted"), IDS.items())
def test_an_accepted_id_still_covers_its_fault(project, name, accepted):
    assert accepted in tomllib.loads((project / "accepted.toml").read_text())["accept"][f"ops.py:{name}"]
    command = ["check", f"{project}/ops.py:{name}", "--accepted", str(project / "accepted.toml"), "--seed", "1"]
    assert main([*command, "--json", str(project / "now.json")]) == 0
    findings = json.loads((project / "now.json").read_text())["subjects"][0]["findings"]
    assert findings and all(finding["accepted"] for finding in findings)
