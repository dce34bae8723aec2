"""Scores the oracle on drawn references: python tests/scoreboard/board.py [--first N] [--problems N] [--inductor N]"""

import argparse
import contextlib
import functools
import sys
from collections import Counter
from dataclasses import dataclass, field

import torch
from problems import Decomposing, draw

from verify.model.outputs import Output, Role
from verify.oracle.compare import compare
from verify.oracle.comparers.base import Precision
from verify.oracle.envelope import Envelope
from verify.oracle.formats import widen
from verify.report.failures import mismatch_text

_DECOMPOSED = "torch's decomposition"
SOUND_A_PROBLEM = 3  # and another spelling, or torch's decomposition
# A planted fault counts if it moves a result by this share of its largest element, and by so many times what any
# sound variant does. Less is no fault that one input could show.
LEAST_EFFECT, TIMES_THE_SOUND = 1e-4, 10


def results(function, inputs, upstream, convert=lambda tensor: tensor):
    given = [convert(each).detach().clone().requires_grad_(each.is_floating_point()) for each in inputs]
    with torch.enable_grad():
        out, leaves = function(*given), [each for each in given if each.requires_grad]
        found = {Output(Role.RETURNED, "out"): out.detach()}
        if upstream is not None:
            gradients = torch.autograd.grad(out, leaves, convert(upstream).to(out.dtype), materialize_grads=True)
            found |= {Output(Role.GRADIENT, f"input{place}"): each for place, each in enumerate(gradients)}
    return found


def _distances(got, exact):
    return {x: float((got[x] - exact[x]).abs().max() / exact[x].abs().max().clamp(min=1e-300)) for x in exact}


@dataclass
class Score:
    sound: int = 0
    false_alarms: list = field(default_factory=list)
    planted: Counter = field(default_factory=Counter)
    missed: list = field(default_factory=list)
    too_slight: int = 0

    def add(self, seed, with_inductor=False):
        problem = draw(seed)
        reference, inputs = problem.reference(), problem.inputs
        upstream = torch.randn_like(reference(*inputs)) if seed % 2 else None
        run = functools.partial(results, inputs=inputs, upstream=upstream)
        dtypes = [each.dtype for each in inputs]
        envelope = Envelope(lambda convert: run(reference, convert=convert), None, dtypes, Precision())
        if envelope.torch_overflows():
            return
        label = f"seed {seed}, {problem.dtype}, {' > '.join(problem.names)}"
        kernels = {f"variant {turn}": problem.sound() for turn in range(SOUND_A_PROBLEM)}
        if seed % 8 < 2:
            kernels[_DECOMPOSED] = reference
        else:
            kernels["another spelling"] = problem.respelled()
        if with_inductor:
            torch.compiler.reset()
            kernels["Inductor"] = torch.compile(reference)
        exact = run(reference, convert=widen)
        worst = _distances(envelope.native, exact)
        for name, kernel in kernels.items():
            with Decomposing() if name == _DECOMPOSED else contextlib.nullcontext():
                got, self.sound = run(kernel), self.sound + 1
            worst = {output: max(worst[output], distance) for output, distance in _distances(got, exact).items()}
            if mismatch := compare(envelope, got).mismatch:
                self.false_alarms.append(f"{label}, {name}: {mismatch_text(mismatch)}")
        name, kernel, alone = problem.faulty()
        effects = _distances(run(alone, convert=widen), exact)
        if not any(effect > max(LEAST_EFFECT, TIMES_THE_SOUND * worst[x]) for x, effect in effects.items()):
            self.too_slight += 1
            return
        self.planted[name] += 1
        if compare(envelope, run(kernel)).mismatch is None:
            self.missed.append(f"{label}: {name}, of {max(effects.values()):.2g} beside {max(worst.values()):.2g}")

    @property
    def found(self):
        return 1 - len(self.missed) / max(self.planted.total(), 1)

    def __str__(self):
        return "\n".join(
            [
                *(f"false alarm: {line}" for line in self.false_alarms),
                *(f"missed: {line}" for line in self.missed),
                f"{len(self.false_alarms)} false alarms in {self.sound:,} sound cases",
                f"found {self.found:.2%} of {self.planted.total():,} faults; {self.too_slight:,} more were too slight",
            ]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--problems", type=int, default=2600)
    parser.add_argument("--inductor", type=int, default=20, help="how many of them to compile too")
    options, score = parser.parse_args(), Score()
    torch.set_num_threads(1)
    for turn in range(options.problems):
        score.add(options.first + turn, with_inductor=turn < options.inductor)
    print(score)
    return bool(score.false_alarms) or score.found < 0.99


if __name__ == "__main__":
    sys.exit(main())
