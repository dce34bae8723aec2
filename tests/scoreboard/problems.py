"""Draws a reference from the blocks, with sound variants of it and faulty ones."""

import random
from dataclasses import dataclass

import torch
from arithmetic import ORDERS, Unit
from blocks import BLOCKS

from verify.torch_private import OpMode, decomposition_of, name_of

DTYPES = (torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64)
_SHALLOW, _DEEP = (2, 3, 7, 16, 33, 64), (300, 1024, 4096, 16384)
_COMPOSITES = ("softmax", "norm", "elu", "silu", "sigmoid", "tanh", "addmm", "addcmul", "mv", "cumsum")
_MOST_WEIGHTS = 2**17


def _one_element_off(x):
    spike = torch.zeros_like(x)
    spike[-1, -1] = x.detach().abs().max()
    return x + spike


# Any block can have these.
AFTERWARDS = {
    "2% too large": lambda x: x * 1.02,
    "10% too large": lambda x: x * 1.1,
    "a last row of zeros": lambda x: torch.cat([x[:-1], x[-1:] * 0]),
    "two columns swapped": lambda x: torch.cat([x[:, :2].flip(1), x[:, 2:]], 1),
    "one element off": _one_element_off,
    "stored in float16": lambda x: x.half().to(x.dtype),
    "stored in bfloat16": lambda x: x.bfloat16().to(x.dtype),
    "a gradient 10% too large": lambda x: x.detach() + (x - x.detach()) * 1.1,
}


@dataclass
class Problem:
    names: list  # of its blocks
    counts: list  # of the parameters of each
    inputs: list
    upcasts: bool  # the reference computes half types in float32
    rng: random.Random

    @property
    def dtype(self):
        return self.inputs[0].dtype

    def chained(self, functions, upcasts):
        def call(*inputs):
            dtype = inputs[0].dtype
            if upcasts and dtype.itemsize == 2:
                inputs = [each.float() if each.is_floating_point() else each for each in inputs]
            x, *rest = inputs
            for function, count in zip(functions, self.counts, strict=True):
                x, rest = function(x, *rest[:count]), rest[count:]
            return x.to(dtype)

        return call

    def _spelled(self):
        return [self.rng.choice(BLOCKS[name].spellings) for name in self.names]

    def reference(self):
        return self.chained(self._spelled(), self.upcasts)

    def respelled(self):
        return self.chained(self._spelled(), upcasts=True)

    def _sound_blocks(self):
        """With the unit that they multiply on. Half-type operands are for inputs of that type."""
        is_narrow = self.dtype.itemsize == 2 and self.rng.random() < 0.7
        unit, blocks = Unit(self.rng.choice(ORDERS), self.dtype if is_narrow else None), []
        for block in (BLOCKS[name] for name in self.names):
            if block.variants and self.rng.random() < 0.7:
                blocks.append(_on(unit, self.rng.choice(block.variants)))
            else:
                blocks.append(self.rng.choice(block.spellings))
        return blocks, unit

    def sound(self):
        blocks, _ = self._sound_blocks()
        if not self.upcasts and self.rng.random() < 0.5:  # a kernel for each block, where the reference rounds too
            blocks = [_then(block, lambda x: x.to(self.dtype).to(x.dtype)) for block in blocks]
        return self.chained(blocks, upcasts=True)

    def faulty(self):
        """The fault's name, a kernel that has it, and the same fault with no other rounding."""
        blocks, unit = self._sound_blocks()
        place = self.rng.randrange(len(blocks))
        block = BLOCKS[self.names[place]]
        name = self.rng.choice([*block.faults] if block.faults and self.rng.random() < 0.5 else [*AFTERWARDS])
        plain = [BLOCKS[each].spellings[0] for each in self.names]
        for functions, its_unit in ((blocks, unit), (plain, Unit())):
            is_own = name in block.faults
            functions[place] = (
                _on(its_unit, block.faults[name]) if is_own else _then(functions[place], AFTERWARDS[name])
            )
        return name, self.chained(blocks, upcasts=True), self.chained(plain, upcasts=True)


class Decomposing(OpMode):
    """Runs each composite op, forward and backward, as torch itself spells it out."""

    def handle(self, op, args, kwargs):
        if any(word in name_of(op) for word in _COMPOSITES) and (spelled := decomposition_of(op)):
            return spelled(*args, **kwargs)
        return op(*args, **kwargs)


def _on(unit, variant):
    return lambda *args: variant(unit, *args)


def _then(first, second):
    return lambda *args: second(first(*args))


def draw(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    rows, width = rng.choice((2, 5, 17, 32)), rng.choice(_DEEP if rng.random() < 0.3 else _SHALLOW)
    rows, dtype = min(rows, max(2**15 // width, 2)), rng.choice(DTYPES)
    x = torch.rand(rows, width) if rng.random() < 0.25 else torch.randn(rows, width) * rng.choice((0.1, 1, 1, 3))
    problem = Problem([], [], [x], rng.random() < 0.5, rng)
    for _ in range(rng.choice((1, 1, 2, 2, 3, 4, 6))):
        name = rng.choice([k for k, block in BLOCKS.items() if rows <= block.most_rows and width <= block.most_width])
        other = min(rng.choice(_DEEP[:2] if rng.random() < 0.15 else _SHALLOW), max(_MOST_WEIGHTS // width, 2))
        parameters = BLOCKS[name].parameters(rows, width, other)
        x = BLOCKS[name].spellings[0](x, *parameters)
        width = x.shape[1]
        problem.names.append(name)
        problem.counts.append(len(parameters))
        problem.inputs += parameters
    problem.inputs = [each.to(dtype) if each.is_floating_point() else each for each in problem.inputs]
    return problem
