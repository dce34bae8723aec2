"""`kernel-verify serve`."""

import argparse
import importlib.util
import os
import secrets
import socket
from pathlib import Path
from typing import Any

from verify.cli.grade import add_grading_arguments, grading_options
from verify.errors import UsageError
from verify.grading.worker import build_what_extensions_share
from verify.model.options import Options
from verify.model.target import Target
from verify.serve.graders import graders_for
from verify.workers.processes import stop_servers
from verify.workers.sandbox import installed_paths
from verify.workers.supervisor import Worker, WorkerEnded

_SECONDS_FOR_EACH = 600.0
_SECONDS_TO_STOP = 1


def register(commands: Any) -> None:
    parser = commands.add_parser("serve", help="grade solutions that come over HTTP, each in a sandbox")
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=int, default=8471, help="0 for any that is free (default: 8471)")
    add("--token-file", type=Path, metavar="PATH", help="what clients must send (default: a new token, printed)")
    add("--queue", type=int, default=64, metavar="N", help="requests that may wait their turn (default: 64)")
    add("--time", type=float, default=_SECONDS_FOR_EACH, metavar="SECONDS", help="for each solution (default: 600)")
    add_grading_arguments(parser, sandbox=True)
    parser.set_defaults(run=_run)


def _token_in(path: Path, is_sandboxed: bool) -> str:
    try:
        token = path.read_text().strip()
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', 'it is not text')}") from None
    if not token or not all("!" <= letter <= "~" for letter in token):
        raise UsageError(f"{path} must hold the token alone, as one word of ASCII")
    for shown in map(os.path.realpath, installed_paths() if is_sandboxed else ()):
        if path.resolve().is_relative_to(shown):
            raise UsageError(f"solutions can read {shown}, and with it {path}: keep the token elsewhere")
    return token


def _require_a_sandbox() -> None:
    try:
        with Worker(Target("sandbox"), Options(sandbox=True)) as worker:
            worker.mode()
    except (UsageError, WorkerEnded) as error:
        raise UsageError(f"{error}. Without a sandbox the service starts only with --no-sandbox") from None


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error}") from None


def _run(arguments: argparse.Namespace) -> int:
    if not all(map(importlib.util.find_spec, ("fastapi", "uvicorn"))):
        raise UsageError("serve needs FastAPI and uvicorn: install the extra, as in pip install '.[serve]'")
    import uvicorn

    from verify.serve.app import app_for

    if arguments.queue < 0:
        raise UsageError(f"--queue must be 0 or more, not {arguments.queue}")
    options = grading_options(arguments)
    token = _token_in(arguments.token_file, arguments.sandbox) if arguments.token_file else secrets.token_urlsafe(32)
    with _listening(arguments.host, arguments.port) as listener:
        if arguments.sandbox:
            _require_a_sandbox()
            build_what_extensions_share()
        with graders_for(options, arguments.jobs, arguments.ray) as graders:
            host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
            if not arguments.token_file:
                print(f"token: {token}")
            print(f"listening on http://{host}:{listener.getsockname()[1]}, {graders.count} at a time", flush=True)
            app = app_for(graders, token, arguments.queue)
            config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_STOP)
            try:
                uvicorn.Server(config).run([listener])
            finally:
                stop_servers(then_refuse=True)
    return 0
