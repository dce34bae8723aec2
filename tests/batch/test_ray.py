import importlib.util
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from verify.batch.cluster import connected
from verify.batch.jobs import Job
from verify.batch.shipping import bring_back, bundle_of, carry_out_elsewhere, saved_files
from verify.files import findings_dir
from verify.model.options import Options
from verify.model.target import Target
from verify.search.store.cases import read_saved

needs_ray = pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="needs the extra `ray`")

# The first time that it runs, the kernel kills the Ray worker that its fork server belongs to.
KILLING = """
import os, signal, time
def once(x):
    if not os.path.exists({mark!r}):
        ray_worker = int(open(f"/proc/{{os.getppid()}}/stat").read().rpartition(") ")[2].split()[1])
        title = open(f"/proc/{{ray_worker}}/cmdline").read()
        assert "ray::" in title or "default_worker" in title
        open({mark!r}, "w").close()
        os.kill(ray_worker, signal.SIGKILL)
        time.sleep(20)
    return x
"""


@needs_ray
def test_a_killed_worker_loses_no_result(write_kernel, check, cli, tmp_path):
    write_kernel("ks/a.py")
    write_kernel("ks/b.py", "2 * once(x)", before=KILLING.format(mark=str(tmp_path / "killed")))
    write_kernel("ks/c.py", "3 * x")
    ending = check("ks", "--ray", "local")
    assert ending.verdicts == {"ks/a.py": "pass", "ks/b.py": "pass", "ks/c.py": "fail"}
    assert Path("killed").exists()
    reproducer = Path(ending.report["subjects"][2]["findings"][0]["reproducer"])
    assert reproducer.parent == findings_dir()
    assert reproducer.exists()
    assert cli("replay", reproducer.with_suffix(".json")).status == 1


@needs_ray
def test_a_cluster_that_is_already_running(write_kernel):
    write_kernel("a.py")
    with connected("local", workers=1) as address:
        command = [sys.executable, "-m", "verify", "check", "a.py", "--examples", "2", "--ray", address]
        run = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert (run.returncode, run.stdout[:9]) == (0, "PASS a.py"), run.stderr


def test_a_node_needs_no_shared_disk(write, write_kernel, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNEL_VERIFY_CACHE", str(tmp_path / "node"))
    files = [write_kernel("ks/a.py", "F * x", before="from f import F").resolve(), write("ks/f.py", "F = 3").resolve()]
    job, bundle = Job(0, Target("ks/a.py", path=str(files[0])), Options(examples=2, seed=0)), bundle_of(files)
    Path("ks").rename("away")
    subject = bring_back(*carry_out_elsewhere(job, bundle, {}, str(findings_dir())))
    again, _ = carry_out_elsewhere(job, bundle, dict.fromkeys(saved_files(job.target), b"{"), str(findings_dir()))
    Path("away").rename("ks")
    shutil.rmtree("node")

    script = Path(subject.findings[0].reproducer)
    assert repr(str(files[0])) in script.read_text()
    assert read_saved(script.with_suffix(".json")).target == job.target
    assert cli("replay", script.with_suffix(".json")).status == 1
    assert any(script.stem in note for note in again.notes), "the node did not read the caller's saved cases"


@needs_ray
def test_an_address_with_no_cluster_is_refused_at_once(write_kernel, check):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        ending = check(write_kernel("a.py"), "--ray", f"127.0.0.1:{silent.getsockname()[1]}")
    assert ending.status == 2
    assert "no Ray cluster answers at 127.0.0.1" in ending.err
    assert "--ray takes HOST:PORT" in check("a.py", "--ray", "locl").err


def test_without_ray_the_extra_is_named(write_kernel, check, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    ending = check(write_kernel("a.py"), "--ray", "local")
    assert (ending.status, "[ray]" in ending.err) == (2, True)
