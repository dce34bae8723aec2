"""The fork server: imports torch once, never touches CUDA, and forks a worker on each request.

Started as `python -m verify.workers.server FD`. It ends, with all its workers, when its parent's socket closes.
"""

import faulthandler
import gc
import importlib
import os
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

import torch

from verify.errors import UsageError
from verify.modes import clock, triton
from verify.torch_private import preload
from verify.workers.activity import ActivityWriter
from verify.workers.entering import enter, opened
from verify.workers.host import Host
from verify.workers.processes import kill_session
from verify.workers.scripts import run_script


def _serve(channel: Connection, activity: int) -> None:
    host = Host()
    with clock.listening(ActivityWriter(activity)):
        while True:
            method, args = channel.recv()
            if method == "unanswered":
                host.apply(*args)
                continue
            try:
                channel.send(("done", (run_script if method == "script" else getattr(host, method))(*args)))
            except UsageError as error:
                channel.send(("usage", str(error)))
            except Exception:
                channel.send(("bug", traceback.format_exc()))


def _become_worker(
    channel: int,
    log: int,
    activity: int,
    folder: str,
    path: list[str],
    environment: dict[str, str],
    sandbox: int | None,
) -> NoReturn:
    try:
        os.setsid()  # its compilers can then be found, and killed with it
        for stream in (1, 2):
            os.dup2(log, stream)
        if sandbox is not None:
            enter(sandbox)
        faulthandler.enable(all_threads=False)
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:], sys.argv, sys.dont_write_bytecode = path, sys.argv[:1], True
        torch.set_num_threads(1)
        _serve(Connection(channel), activity)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def main() -> None:
    control = Connection(int(sys.argv[1]))
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # an import may ask whether there is a GPU
    preload()
    if os.path.exists("/dev/nvidiactl"):
        triton.preload()
    gc.freeze()  # keeps the collector from copying every shared page into every worker
    workers: set[int] = set()
    try:
        while True:
            request, detail = control.recv()
            if request == "import":
                for name in set(detail) - sys.modules.keys():
                    importlib.import_module(name)
                    gc.freeze()
                continue
            if request == "open":
                control.send(opened(detail, lifeline := recv_handle(control)))
                os.close(lifeline)
                continue
            if request == "reap":
                kill_session(detail)
                workers.discard(detail)
                control.send(os.waitstatus_to_exitcode(os.waitpid(detail, 0)[1]))
                continue
            channel, log, activity = handles = [recv_handle(control) for _ in range(3)]
            if (pid := os.fork()) == 0:
                control.close()
                for handle in handles:  # or a compiler would hold the channel open after a crash
                    os.set_inheritable(handle, False)
                _become_worker(channel, log, activity, *detail)
            workers.add(pid)
            for handle in handles:
                os.close(handle)
            control.send(pid)
    except (EOFError, OSError):
        for pid in workers:
            kill_session(pid)
    os._exit(0)


if __name__ == "__main__":
    main()
