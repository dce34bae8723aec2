"""What holds alike for the files of every release."""

import json

import pytest

from verify.cli import main
from verify.report.report import subject_from_json, subject_to_json
from verify.timing.timings import read_timings

pytestmark = pytest.mark.parametrize("samples", ["format1", "format2"], indirect=True)


def test_a_report_opens_whole_and_its_cases_replay(samples, project):
    for old in json.loads((samples / "report.json").read_text())["subjects"]:
        new = subject_to_json(subject_from_json(old))
        assert {key: new[key] for key in old if key != "findings"} == {k: v for k, v in old.items() if k != "findings"}
        assert all(was.items() <= now.items() for was, now in zip(old["findings"], new["findings"], strict=True))
    case = json.loads((project / "report.json").read_text())["subjects"][0]["findings"][0]["case"]
    (project / "case.json").write_text(json.dumps(case))
    assert main(["replay", str(project / "case.json")]) == 1


def test_a_baseline_opens_and_compares(samples):
    path = samples / "baseline.json"
    assert len(read_timings(path).benchmarks) == len(json.loads(path.read_text())["benchmarks"]) > 0
    assert main(["compare", str(path), str(path)]) == 0
