"""The process that compute-sanitizer watches. It calls the kernel alone, so that every complaint is the kernel's."""

import contextlib
import pickle
import sys
from pathlib import Path

from verify.checks.trial.run import KernelRaised, Run, Setting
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
        subject, _ = load(target, options)
        assert subject is not None
        for number, case in enumerate(cases):
            print(f"{NEXT_CASE}{number}", flush=True)
            with contextlib.suppress(KernelRaised, NoSuchInput):
                setting = Setting(placement=Placement(bare=True), watched=False)
                case = subject.inputs.realised(case)
                run = Run(subject, Experiment(case), subject.inputs.values(case, device_name()), setting)
                run.forward()
                live = [(name, output) for name, output in run.live.items() if output.requires_grad]
                if live and run.leaves:
                    upstream = {name: upstream_gradient(case, i, output) for i, (name, output) in enumerate(live)}
                    run.backward(run.hand_back(upstream))
    print(ALL_RAN, flush=True)


if __name__ == "__main__":
    main()
