"""The fuzzer's edits of a case."""

import random
from collections.abc import Sequence
from dataclasses import replace

from verify.inputs.kinds.floats import UPSTREAM
from verify.inputs.signature import Signature
from verify.inputs.strategies import PRIMES
from verify.model.case import BATCH_AXES, Case
from verify.model.layouts import LAYOUTS
from verify.model.plan import Experiment, Extra, Plan, plan_with


def _odd_size(rng: random.Random, blocks: Sequence[int]) -> int:
    """`blocks` are those that the kernel really launches with."""
    block = rng.choice(blocks) if blocks and rng.random() < 0.8 else 2 ** rng.randrange(1, 18)
    around_a_block = block * rng.choice([1, 1, 2, 3, 4, 8]) + rng.choice([-1, 0, 1])
    sizes = [around_a_block, rng.choice(PRIMES), rng.randint(1, 9), int(2 ** rng.uniform(0, 22)), 1, 0]
    return rng.choices(sizes, [40, 20, 20, 10, 9, 1])[0]


def mutate(case: Case, signature: Signature, blocks: Sequence[int], rng: random.Random, everything: bool) -> Experiment:
    """Redraw a few factors, or `everything`."""

    def redraw() -> bool:
        return everything or rng.random() < 0.2

    overload, sizes = signature.overloads[case.form], case.sizes
    if overload.batched and redraw():
        named = {name: size for name, size in sizes.items() if name not in BATCH_AXES}
        sizes = {**{name: rng.randint(1, 4) for name in BATCH_AXES[: rng.randint(0, len(BATCH_AXES))]}, **named}
    for name in sizes:
        if rng.random() < (0.25 if name in BATCH_AXES else 0.4) or (everything and name not in BATCH_AXES):
            sizes[name] = _odd_size(rng, blocks)
    if redraw():
        case = replace(case, dtype=rng.choice(signature.dtypes))
    for slot in overload.slots:
        if slot.options and redraw():
            case = case.with_arg(slot.name, choice=rng.randrange(len(slot.options)), shown="")
        if redraw():
            case = case.with_arg(slot.name, layout=rng.choice([slot.layouts[0], rng.choice(slot.layouts)]))
        if redraw():
            case = case.with_arg(slot.name, regime=rng.choice(slot.regimes(case.dtype)), grad=rng.random() < 0.7)
    if redraw():
        case = replace(case, upstream=(rng.choice(LAYOUTS), rng.choice(LAYOUTS)), upstream_regime=rng.choice(UPSTREAM))
    plan = plan_with(Extra.REPEAT) if rng.random() < 0.2 else Plan()
    case = replace(case.with_sizes(sizes), seed=rng.randrange(2**31), after=(), sequential=False)
    return Experiment(signature.resolve(case), plan)
