"""The process that compute-sanitizer watches. It calls the kernel alone, so that every complaint is the kernel's."""

import contextlib
import pickle
import sys
from pathlib import Path

from verify.checks.run import UNWATCHED, KernelRaised, Run, Setting
from verify.inputs.building import upstream_gradient
from verify.inputs.kinds.base import NoSuchInput
from verify.model.plan import Experiment
from verify.modes.active import running_kernels
from verify.modes.device import device_name
from verify.modes.memory.placement import Placement
from verify.problem.load import load
from verify.workers.sanitizer import ALL_RAN, NEXT_CASE


def main() -> None:
    target, options, cases = pickle.loads(Path(sys.argv[1]).read_bytes())
    with running_kernels():
        candidate, _ = load(target, options)
        assert candidate is not None
        for number, case in enumerate(cases):
            print(f"{NEXT_CASE}{number}", flush=True)
            with contextlib.suppress(KernelRaised, NoSuchInput):
                setting = Setting(placement=Placement(bare=True), watcher=UNWATCHED)
                case = candidate.problem.inputs.realised(case)
                run = Run(candidate, Experiment(case), candidate.problem.inputs.values(case, device_name()), setting)
                run.forward()
                live = [(name, run.live[name]) for name in run.differentiable]
                if live and run.leaves:
                    upstream = {name: upstream_gradient(case, i, output) for i, (name, output) in enumerate(live)}
                    run.backward(run.hand_back(upstream))
    print(ALL_RAN, flush=True)


if __name__ == "__main__":
    main()
