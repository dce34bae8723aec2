"""Runs jobs on Ray. The one place that imports it, or touches its private names."""

import contextlib
import functools
import importlib.util
import itertools
import logging
import os
import secrets
import signal
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from verify.batch.jobs import Job
from verify.batch.local import Results
from verify.batch.shipping import Bundle, bring_back, carry_out_elsewhere, saved_files
from verify.engine import Progress
from verify.errors import UsageError
from verify.files import findings_dir
from verify.report.model import SubjectReport

_RETRIES = 3
_PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # the second: loopback only
_STORE_BYTES = 2**29


def require_ray(address: str) -> None:
    """Refuses at once what Ray would go on trying for minutes."""
    if importlib.util.find_spec("ray") is None:
        raise UsageError("--ray needs Ray: install kernel-verify with its extra, as in pip install '.[ray]'")
    if address in ("local", "auto"):
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise UsageError(f"--ray takes HOST:PORT, ray://HOST:PORT, auto or local, not {address!r}") from None
    except OSError as error:
        raise UsageError(f"no Ray cluster answers at {address}: {error.strerror or error}") from None


@functools.cache  # Ray reads a token once in a process
def _token() -> dict[str, str]:
    """Keeps the machine's other users out of a local cluster, without the file that Ray would leave in ~/.ray."""
    return {} if "RAY_AUTH_MODE" in os.environ else {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}


@contextlib.contextmanager
def connected(address: str, workers: int | None = None) -> Iterator[str]:
    """Yields the cluster's address. "local" starts one that lasts as long as the block."""
    with contextlib.ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGTERM, handler := signal.getsignal(signal.SIGTERM))
        settings: dict[str, Any] = {}
        if address == "local":
            stack.enter_context(mock.patch.dict(os.environ, {**_token(), **_PRIVATE}))
            stack.enter_context(mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
            # With the dashboard and the statistics both off, Ray still starts this server, which then asks the
            # metadata addresses of three clouds where it is running.
            stack.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
            logs = stack.enter_context(tempfile.TemporaryDirectory(prefix="kv-ray-", ignore_cleanup_errors=True))
            settings = {"num_cpus": workers, "include_dashboard": False, "object_store_memory": _STORE_BYTES}
            settings["_temp_dir"] = logs
        import ray

        stack.callback(ray.shutdown)
        try:
            context = ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
        except Exception as error:  # a start that times out raises nothing narrower
            raise UsageError(f"cannot use Ray at {address}: {_gist(error)}") from None
        signal.signal(signal.SIGTERM, handler)  # Ray's own would skip our cleaning up
        yield getattr(context, "address_info", {}).get("gcs_address", address)


def _gist(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2] or type(error).__name__


def _as_a_task(function: Callable[..., Any]) -> tuple[Any, str]:
    """And the resource that limits how many run at a time."""
    import ray

    gpus = min(1, int(ray.cluster_resources().get("GPU", 0)))
    return ray.remote(num_cpus=1, num_gpus=gpus, max_retries=_RETRIES, max_calls=0)(function), "GPU" if gpus else "CPU"


def _room(resource: str) -> int:
    """Twice what fits, so that no worker idles and a cluster that scales by demand sees some."""
    import ray

    return 2 * max(int(ray.cluster_resources().get(resource, 0)), 1)


@contextlib.contextmanager
def calls_on_ray(
    function: Callable[..., Any], address: str, workers: int | None
) -> Iterator[tuple[Callable[..., Any], int]]:
    """Yields a function that calls this one there and may raise UsageError, and how many calls to keep going."""
    with connected(address, workers):
        import ray

        task, resource = _as_a_task(function)

        def call(*args: Any) -> Any:
            try:
                return ray.get(task.remote(*args))
            except ray.exceptions.RayError as error:
                raise UsageError(f"Ray could not run it: {_gist(error)}") from None

        yield call, _room(resource)


def run_on_ray(
    jobs: Sequence[Job], workers: int | None, show: Callable[[str, Progress], None], address: str, bundle: Bundle
) -> Results:
    """Results as they come. A job whose Ray worker or node dies is run again."""
    with connected(address, workers):
        import ray

        task, resource = _as_a_task(carry_out_elsewhere)
        shipped, waiting = ray.put(bundle), iter(jobs)
        running: dict[Any, Job] = {}
        while True:
            room = workers or _room(resource)
            for job in itertools.islice(waiting, max(room - len(running), 0)):
                running[task.remote(job, shipped, saved_files(job.target), str(findings_dir()))] = job
            if not running:
                return
            for job in itertools.islice(running.values(), 8):
                show(job.target.name, Progress(activity="on Ray"))
            for ready in ray.wait(list(running), timeout=1)[0]:
                job = running.pop(ready)
                try:
                    subject = bring_back(*ray.get(ready))
                except ray.exceptions.RayError as error:
                    subject = SubjectReport(job.target.name, "error", error=f"Ray could not run it: {_gist(error)}")
                yield job, subject
