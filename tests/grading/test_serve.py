"""The real service, on loopback."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from verify.cli import main

pytest.importorskip("fastapi")


@dataclass
class Client:
    port: int
    token: str

    def ask(self, method, path, body=None, token=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            content = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request(method, path, content, {"Authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            return response.status, json.load(response)

    def grade(self, body):
        return self.ask("POST", "/grade", body, self.token)


@contextlib.contextmanager
def serving(*flags):
    command = [sys.executable, "-m", "verify", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            token, address = process.stdout.readline().split()[1], process.stdout.readline().split()[2]
            assert address.startswith("http://127.0.0.1:")
            yield Client(int(address.rstrip(",").rpartition(":")[2]), token)
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def service(has_a_sandbox):
    with serving(
        "--jobs", "2", "--queue", "2", "--timeout", "2", "--sandbox" if has_a_sandbox else "--no-sandbox"
    ) as client:
        yield client


@pytest.fixture
def body(files):
    def of(*parts, **named):
        solution, problem = files(*parts, **named)
        return {"solution": solution.read_text(), "problem": problem.read_text()}

    return of


def test_each_gets_its_own_answer(service, body):
    flood = "import sys\nsys.stdout.write('x' * 2**25)"
    bodies = [
        body("return times(x)", flood),
        body("return x", "import os\nos.abort()"),
        body("time.sleep(600)"),
        body("return ("),
    ]
    with ThreadPoolExecutor(len(bodies)) as clients:
        statuses, (right, crashed, hung, broken) = zip(*clients.map(service.grade, bodies), strict=True)
    assert set(statuses) == {200}
    assert right["verdict"] == "pass", right["feedback"]
    assert "SIGABRT" in crashed["error"]
    assert (hung["findings"][0]["id"], hung["findings"][0]["reproducer"]) == ("crash:hang", "")
    assert broken["error"].startswith("solution/solution.py:")


def test_other_formats_come_as_files(service):
    reference = """
import torch
from utils import FACTOR
def generate_input(n, seed): return torch.randn(n, device="cuda")
def ref_kernel(x): return FACTOR * x
"""
    problem = {"twice/reference.py": reference, "twice/task.yml": "tests: [{n: 64, seed: 1}]", "utils.py": "FACTOR = 2"}
    solution = {"submission.py": "from part import custom_kernel", "part.py": "def custom_kernel(x): return 3 * x"}
    _, grade = service.grade({"solution": solution, "problem": problem, "seed": 5})
    assert (grade["name"], grade["verdict"], grade["seed"]) == ("submission.py", "fail", 5), grade["feedback"]


def test_only_health_needs_no_token(service):
    assert service.ask("GET", "/health")[0] == 200
    assert [service.ask("POST", "/grade", {}, token)[0] for token in (None, "wrong", "é")] == [401] * 3


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b"{", 400, "must be JSON"),
        ({"problem": "x"}, 400, "solution"),
        ({"solution": {"../x.py": ""}}, 400, "no plain relative path"),
        ({"solution": {"/x.py": ""}}, 400, "no plain relative path"),
        ({"solution": {"a": "", "a/b.py": ""}}, 400, "under another"),
        ({"solution": "x" * 2**22}, 413, "4 MB"),
    ],
    ids=["cut short", "no solution", "a path upwards", "an absolute path", "a file as a folder", "too large"],
)
def test_a_bad_request_is_told_why(service, content, status, words):
    answer = service.grade(content)
    assert answer[0] == status and words in answer[1]["detail"]


def test_a_full_queue_refuses(service):
    with contextlib.ExitStack() as stack:
        for _ in range(4):  # each holds its place, as its body never comes
            connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection("127.0.0.1", service.port)))
            connection.request(
                "POST", "/grade", None, {"Authorization": f"Bearer {service.token}", "Content-Length": "9"}
            )
        while service.ask("GET", "/health")[1]["waiting"] < 2:
            time.sleep(0.01)
        assert service.grade({"solution": "x"})[0] == 503
    while service.ask("GET", "/health")[1]["running"]:
        time.sleep(0.01)


def test_it_does_not_start_without_a_sandbox():
    command, environment = [sys.executable, "-m", "verify", "serve", "--port", "0"], {**os.environ, "PATH": ""}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 2 and "--no-sandbox" in done.stderr


def test_nor_with_an_empty_token(tmp_path, capsys):
    (tmp_path / "token").write_text("\n")
    assert main(["serve", "--token-file", str(tmp_path / "token")]) == 2
    assert "must hold the token" in capsys.readouterr().err


def test_it_grades_on_ray(body):
    pytest.importorskip("ray")
    with serving("--ray", "local", "--jobs", "1", "--no-sandbox") as client:
        assert client.grade(body("return times(x)"))[1]["verdict"] == "pass"
