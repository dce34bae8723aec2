"""The fixed list is run whole, however long it is."""

import verify

MANY_CALLS = """
def kernel(x, y, step):
    return x + step * y

reference = kernel
calls = [{"x": "m n", "y": "m n", "step": step} for step in range(1, 41)]
"""


def test_many_calls_push_no_case_off_the_list(tmp_path):
    (tmp_path / "steps.py").write_text(MANY_CALLS)
    report = verify.check_file(tmp_path / "steps.py", seed=0)
    assert report.verdict == "pass" and report.subjects[0].cases > 600, report.text()
