"""The workers of grades: they start warm, and take turns on the card."""

import contextlib
import functools
import os
import threading

from verify.model.options import Options
from verify.model.target import Target
from verify.problem.loaded import SLOW_IMPORTS, TO_COMPILE_WITH
from verify.workers import spares
from verify.workers.processes import fork_server
from verify.workers.sandbox import sources_of, to_hand_over
from verify.workers.supervisor import Worker

_START_SECONDS = 900.0


@functools.cache
def build_what_extensions_share() -> None:
    """In the background, and outside any sandbox. Until then each does without it, or builds its own."""

    def build() -> None:
        with contextlib.suppress(Exception), Worker(Target("headers"), Options()) as worker:
            worker.apply("verify.modes.cuda.torch_headers:build_ahead", timeout=_START_SECONDS)

    threading.Thread(target=build, daemon=True).start()


class GradingWorker(Worker):
    """Loading, which is where extensions are built, waits for nobody and holds nobody up."""

    def __exit__(self, *_: object) -> None:
        self.dismiss()
        super().__exit__()

    def dismiss(self) -> None:
        """As `restart`, without waiting for its context to be torn down."""
        if self._process and self._loaded and not self._loaded.device.is_emulated:
            process, self._process, self._loaded = self._process, None, None
            threading.Thread(target=process.end, daemon=True).start()

    def _adopt_a_spare(self) -> bool:
        """A sandbox that the last worker has left holds its builds, and is worth more than a warm start."""
        sources = to_hand_over(sources_of(self.target)) if self.is_sandboxed else {}
        if self._sandbox or sources is None or (spare := spares.take(self._server, self.environment)) is None:
            return False
        self._process, self._sandbox = spare.process, spare.sandbox
        self.apply("verify.workers.warming:receive", sources, timeout=_START_SECONDS)
        return True

    def wants_spares(self) -> bool:
        """With no GPU there is nothing to warm."""
        return self.mode() == "gpu"

    def _start(self) -> None:
        self._server = fork_server(self.is_sandboxed)
        if os.path.exists("/dev/nvidiactl"):
            self._server.preload((*SLOW_IMPORTS, *TO_COMPILE_WITH))
        if not (is_warm := self._adopt_a_spare()):
            super()._start()
        self._ask("take_turns")
        if not self.wants_spares():
            return
        spares.add(self._server, self.environment, self.is_sandboxed)
        if not is_warm:
            self.apply(spares.WARM_UP, timeout=_START_SECONDS)
